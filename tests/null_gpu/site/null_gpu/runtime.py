"""The C functions of CUDA's runtime, driver and cuBLAS, under their own names. Each gives a status, or None for 0."""

import ctypes

from null_gpu.card import Work, card

_INVALID_VALUE, _OUT_OF_MEMORY, _NO_DEVICE, _NOT_IN_CAPTURE, _CAPTURE_ENDED = 1, 2, 100, 900, 901
_CUBLAS_INVALID_VALUE = 7
_TO_DEVICE, _TO_HOST = 1, 2
_ATTRIBUTES = {1: 1024, 8: 48 * 2**10, 10: 32, 16: 132, 75: 9, 76: 0}
"""Threads and shared memory of a block, the warp's size, multiprocessors, and compute capability."""
_ITEM_SIZES = {0: 4, 1: 8, 2: 2, 14: 2}
"""By cudaDataType."""

IGNORED = """
    cudaSetDevice cudaGetLastError cudaStreamDestroy cudaStreamWaitEvent cudaEventQuery cudaStreamQuery cudaHostRegister
    cudaHostUnregister cudaGraphDestroy cudaGraphExecDestroy cuModuleUnload cuFuncSetAttribute
"""
_events, _graphs, _pinned, _matrix_bytes = {}, {}, {}, {}
functions = {}
"""The module and the name of each kernel, by its handle."""
blas_streams = {}


def _put(address, value, kind=ctypes.c_int):
    kind.from_address(address).value = value


def _new_handle(address, *_):
    _put(address, next(card.handles), ctypes.c_void_p)


def _answering(value):
    return lambda address, *_: _put(address, value)


cudaGetDeviceCount = _answering(1)
cudaGetDevice = cuCtxGetDevice = _answering(0)
cudaDriverGetVersion = cudaRuntimeGetVersion = getLocalRuntimeVersion = _answering(12090)
cudaStreamCreateWithFlags = cudaStreamCreateWithPriority = cudaEventCreateWithFlags = _new_handle
cuCtxGetCurrent = cuModuleLoadData = cublasCreate = cublasLtCreate = cusolverDnCreate = _new_handle


def cuInit(flags):
    """Only cuDNN's front end asks, and it must go on planning from the card's description."""
    return _NO_DEVICE


def cudaDeviceGetAttribute(value, attribute, device):
    _put(value, _ATTRIBUTES.get(attribute, 0))


def cudaGetDeviceProperties(properties, device):
    name = b"Null H100 (it computes nothing)".ljust(1000, b"\0")
    ctypes.memmove(properties, name, len(name))


def cudaDeviceGetPCIBusId(text, length, device):
    name = b"0000:00:00.0\0"
    ctypes.memmove(text, name, len(name))


def cudaMemGetInfo(free, total):
    _put(free, card.capacity - card.held, ctypes.c_size_t)
    _put(total, card.capacity, ctypes.c_size_t)


def cudaMalloc(pointer, size):
    if (start := card.allocate(size)) is None:
        return _OUT_OF_MEMORY
    return _put(pointer, start, ctypes.c_void_p)


def cudaFree(pointer):
    if pointer:
        card.wait()
        card.free(pointer)


def cudaHostAlloc(pointer, size, flags):
    memory = ctypes.create_string_buffer(size)
    _pinned[ctypes.addressof(memory)] = memory
    _put(pointer, ctypes.addressof(memory), ctypes.c_void_p)


def cudaFreeHost(pointer):
    del _pinned[pointer]


def cudaPointerGetAttributes(attributes, pointer):
    ctypes.memset(attributes, 0, 24)
    if card.holds(pointer):
        _put(attributes, 2)
        _put(attributes + 8, pointer, ctypes.c_void_p)


def cudaMemcpyAsync(target, source, size, kind, stream):
    writes, reads = card.holds(target, size), card.holds(source, size)
    if not (writes or kind == _TO_HOST) or not (reads or kind == _TO_DEVICE):
        return _INVALID_VALUE
    if not writes:
        ctypes.memset(target, 0, size)
        # A copy to pageable memory returns only when it is done.
        if not any(start <= target < start + len(memory) for start, memory in list(_pinned.items())):
            card.wait()
    card.work.uploaded += size * (not reads)
    card.work.downloaded += size * (not writes)
    return card.launch("copy" if reads and writes else "transfer", size * (reads + writes), stream)


def cudaMemcpy(target, source, size, kind):
    card.wait()
    return cudaMemcpyAsync(target, source, size, kind, 0)


def cudaMemsetAsync(target, value, size, stream):
    return card.launch("memset", size, stream) if card.holds(target, size) else _INVALID_VALUE


def cudaMemset(target, value, size):
    return cudaMemsetAsync(target, value, size, 0)


def cudaStreamSynchronize(stream):
    if stream in card.captures:
        card.captures[stream] = None
        return _NOT_IN_CAPTURE
    return card.wait()


def cudaDeviceSynchronize():
    card.wait()


def cudaEventRecord(event, stream):
    _events[event] = None if stream else card.computed


def cudaEventSynchronize(event):
    # With later work behind the event, the card goes on computing while the host waits.
    if _events.get(event) == card.computed:
        card.wait()


def cudaEventDestroy(event):
    _events.pop(event, None)


def cudaEventElapsedTime(milliseconds, start, stop):
    card.work.timings += 1
    _put(milliseconds, 1, ctypes.c_float)


def cudaStreamBeginCapture(stream, mode):
    card.captures[stream] = Work()


def cudaStreamIsCapturing(stream, status):
    _put(status, 0 if stream not in card.captures else 1 if card.captures[stream] else 2)


def cudaStreamEndCapture(stream, graph):
    if (work := card.captures.pop(stream)) is None:
        return _CAPTURE_ENDED
    _graphs[handle := next(card.handles)] = work
    return _put(graph, handle, ctypes.c_void_p)


def cudaGraphInstantiate(runnable, graph, flags):
    _put(runnable, graph, ctypes.c_void_p)


def cudaGraphLaunch(graph, stream):
    card.replay(_graphs[graph])


def cuModuleGetFunction(function, module, name):
    functions[handle := next(card.handles)] = module, ctypes.string_at(name).decode()
    _put(function, handle, ctypes.c_void_p)


def cuFuncGetAttribute(value, attribute, function):
    _put(value, 1024 * (attribute == 0))


def cuLaunchKernel(function, across, down, deep, x, y, z, shared, stream, arguments, extra):
    from null_gpu.kernels import operand_bytes

    if not (0 < across < 2**31 and 0 < down < 2**16 and 0 < deep < 2**16 and 0 < x * y * z <= 1024):
        return _INVALID_VALUE
    module, name = functions[function]
    return card.launch(name, operand_bytes(module, name, arguments), stream)


def cublasGetVersion(handle, version):
    _put(version, 120902)


def cublasGetPointerMode(handle, mode):
    _put(mode, 0)


cublasGetMathMode = cublasGetPointerMode


def cublasSetStream(handle, stream):
    blas_streams[handle] = stream


def cublasGemmStridedBatchedEx(handle, turns_a, turns_b, m, n, k, alpha, *rest):
    _, kind, lda, _, _, _, ldb, _, beta, _, result_kind, ldc, _, batches = rest[:14]
    if lda < max(k if turns_a else m, 1) or ldb < max(n if turns_b else k, 1) or ldc < max(m, 1):
        return _CUBLAS_INVALID_VALUE
    passes = 2 if ctypes.c_float.from_address(beta).value else 1
    moved = (m * k + k * n) * _ITEM_SIZES[kind] + passes * m * n * _ITEM_SIZES[result_kind]
    return card.launch("cublas", batches * moved, blas_streams.get(handle, 0))


def cublasGemmEx(handle, turns_a, turns_b, m, n, k, alpha, a, kind, lda, b, _b, ldb, beta, c, result_kind, ldc, *_):
    operands = (a, kind, lda, 0, b, kind, ldb, 0, beta, c, result_kind, ldc, 0, 1)
    return cublasGemmStridedBatchedEx(handle, turns_a, turns_b, m, n, k, alpha, *operands)


cublasLtMatmulDescCreate = cublasLtMatmulPreferenceCreate = _new_handle


def cublasLtMatrixLayoutCreate(layout, kind, rows, columns, step):
    _matrix_bytes[handle := next(card.handles)] = rows * columns * _ITEM_SIZES[kind]
    return _CUBLAS_INVALID_VALUE if step < rows else _put(layout, handle, ctypes.c_void_p)


def cublasLtMatmulAlgoGetHeuristic(*arguments):
    _put(arguments[-1], 1)


def cublasLtMatmul(handle, call, alpha, a, a_layout, b, b_layout, beta, c, _c, d, d_layout, algo, space, size, stream):
    spans = [(a, _matrix_bytes[a_layout]), (b, _matrix_bytes[b_layout]), (d, _matrix_bytes[d_layout])]
    if not all(card.holds(*span) for span in (*spans, (space, size))):
        return _CUBLAS_INVALID_VALUE
    return card.launch("cublaslt", sum(size for _, size in spans), stream)
