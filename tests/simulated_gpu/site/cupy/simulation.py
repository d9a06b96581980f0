"""What tests can ask of the simulated GPU. Real CuPy has no such module."""

stalls = 0
"""Calls that made the host wait for the default stream, or for the whole device."""
side_stream_stalls = 0
"""Calls that made the host wait for any other stream."""
graph_launches = 0


class HazardError(AssertionError):
    """A real GPU would go on in silence, or fail later and elsewhere. No handler of library errors catches this."""
