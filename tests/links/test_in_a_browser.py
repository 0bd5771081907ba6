import pytest

pytestmark = pytest.mark.slow


def test_a_person_approves_on_a_phone_without_scripts(office):
    from playwright.sync_api import expect

    from tests.support.browser import chromium

    order = "<img src=x>" + "9" * 80
    run, approve, reject = office.ask(order=order)
    asked = []
    with chromium() as browser:
        page = browser.new_page(
            viewport={"width": 320, "height": 640}, is_mobile=True, java_script_enabled=False
        )
        page.on(
            "request",
            lambda request: asked.append((request.method, request.url, request.headers.get("referer"))),
        )
        page.goto(approve)
        expect(page.locator("p")).to_have_text(f"Refund 5 for {order}?")
        assert page.locator("main").bounding_box()["width"] <= 320
        assert page.evaluate("document.documentElement.scrollWidth") <= 320
        page.get_by_role("button", name="Approve the refund").click()
        expect(page.get_by_role("heading")).to_have_text("The answer is recorded")
        page.goto(reject)
        expect(page.get_by_role("heading")).to_have_text("This was already answered")
    assert [(method, url) for method, url, _ in asked] == [
        ("GET", approve),
        ("POST", approve),
        ("GET", reject),
    ]
    assert not any(referer for *_, referer in asked)
    assert run.outputs()["link"] == "approve"
