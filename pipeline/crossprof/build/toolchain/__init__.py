"""These modules choose the compilers, and make the images that hold them."""
