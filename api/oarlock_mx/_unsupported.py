"""The one way of saying that Oarlock lacks something of MXNet's."""


def refusal(what: str) -> str:
    return f"{what} is not supported by Oarlock; docs/mxnet.md lists what is."
