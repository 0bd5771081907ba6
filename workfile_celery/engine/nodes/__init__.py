"""What each kind of node does. Guards, deadlines, cancellation and failure policies are not their concern."""
