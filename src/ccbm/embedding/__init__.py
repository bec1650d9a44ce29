"""Turn images and phrases into vectors, and cache them."""
