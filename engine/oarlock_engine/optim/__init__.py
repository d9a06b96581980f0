"""Update rules, and applying one to a flat buffer of weights. Loss scaling."""
