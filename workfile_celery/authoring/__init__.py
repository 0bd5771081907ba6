"""Help for authors: a starting project, a schema for editors, and what each code means."""
