// The text area of the editor: CodeMirror, with the validator's faults marked in it.

import * as cm from "/assets/codemirror/index.js";

const dark = matchMedia("(prefers-color-scheme: dark)");
const setMarkers = cm.StateEffect.define();
const markers = cm.StateField.define({
  create: () => cm.Decoration.none,
  update: (old, change) => change.effects.find((effect) => effect.is(setMarkers))?.value ?? old.map(change.changes),
  provide: (field) => cm.EditorView.decorations.from(field),
});

export const severity = (fault) => (fault.code.startsWith("warning.") ? "warning" : "failed");
export const wording = (fault) => `${fault.message} ${fault.help ?? ""}`.trim();

const explanations = cm.hoverTooltip((view, pos) => {
  const found = [];
  view.state.field(markers).between(pos, pos, (from, to, { spec }) => void (spec.fault && found.push(wording(spec.fault))));
  const dom = Object.assign(document.createElement("div"), { className: "prose", textContent: found.join("\n") });
  return found.length ? { pos, above: true, create: () => ({ dom }) } : null;
});

// The validator counts characters, and JavaScript counts an emoji as two.
function spanOf(doc, fault) {
  const line = doc.line(Math.min(fault.line, doc.lines));
  const offset = (column) => line.from + [...line.text].slice(0, column - 1).join("").length;
  const to = offset(fault.end_column);
  return { line: line.from, from: Math.max(line.from, Math.min(offset(fault.column), to - 1)), to };
}

export class Source {
  #view;

  static async open(parent, text, { editable, onChange }) {
    // JSON is YAML too, so one grammar colours all three formats.
    const language = await cm.languages.find(({ name }) => name === "YAML").load();
    const colours = new cm.Compartment();
    const palette = () => (dark.matches ? [cm.syntaxHighlighting(cm.oneDarkHighlightStyle), cm.EditorView.darkTheme.of(true)] : []);
    const extensions = [
      cm.basicSetup,
      cm.keymap.of([cm.indentWithTab]),
      cm.EditorState.readOnly.of(!editable),
      cm.EditorView.contentAttributes.of({ "aria-label": "Source" }),
      cm.EditorView.updateListener.of((update) => update.docChanged && onChange()),
      colours.of(palette()),
      language,
      markers,
      explanations,
    ];
    const source = new Source();
    source.#view = new cm.EditorView({ parent, doc: text, extensions });
    dark.addEventListener("change", () => source.#view.dispatch({ effects: colours.reconfigure(palette()) }));
    return source;
  }

  get text() {
    return this.#view.state.doc.toString();
  }

  mark(faults) {
    const ranges = faults.flatMap((fault) => {
      const { line, from, to } = spanOf(this.#view.state.doc, fault);
      const attributes = { "data-status": severity(fault) };
      const underline = from < to ? [cm.Decoration.mark({ class: "fault", attributes, fault }).range(from, to)] : [];
      return [cm.Decoration.line({ class: "marked", attributes }).range(line), ...underline];
    });
    this.#view.dispatch({ effects: setMarkers.of(cm.Decoration.set(ranges, true)) });
  }

  reveal(fault) {
    const { from, to } = spanOf(this.#view.state.doc, fault);
    this.#view.dispatch({ selection: { anchor: from, head: to }, scrollIntoView: true });
    this.#view.focus();
  }
}
