"""From cross-products to the least-squares solution."""
