"""Working out what a retry may reuse: `past` reads a journal, `judging` weighs it, `rehearsal` tries it."""
