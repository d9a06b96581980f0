"""Compiling CUDA source with the real NVRTC, which needs no driver."""

from cuda.bindings import nvrtc


class CompileError(Exception):
    pass


def compile_for(source, architecture, options=()):
    """The machine code of `source` for an architecture such as "sm_80"."""
    # CuPy adds the flag that flushes denormals to every compilation.
    flags = [flag.encode() for flag in (f"--gpu-architecture={architecture}", "--std=c++17", "-ftz=true", *options)]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = _read(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).rstrip(b"\0").decode()
            raise CompileError(f"{status.name} for {architecture}:\n{log}")
        return _read(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _read(program, get_size, get_content):
    content = bytearray(get_size(program)[1])
    get_content(program, content)
    return bytes(content)
