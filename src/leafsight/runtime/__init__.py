"""From a photo to a diagnosis, on any back end, with NumPy and Pillow."""
