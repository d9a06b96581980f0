"""What a computation is: arrays and their devices, the operator's base class, graphs, and inference over them."""
