"""Every kernel that only a CPU uses. `earwitness.products` chooses between them and torch's own."""
