"""One program for each system that is compared. Each starts its own servers, and prints one line of JSON."""
