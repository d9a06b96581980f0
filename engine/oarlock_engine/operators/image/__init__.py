"""`mx.nd.image`: operators on an image of (height, width, channels), or on a batch of them."""
