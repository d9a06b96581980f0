__all__ = ["CompileException"]


class CompileException(Exception):
    pass
