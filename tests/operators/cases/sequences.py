from tests.operators.case import Case, given

LENGTHS = given([4, 1, 2])

CASES = [
    *(Case(op, (4, 3, 2)) for op in ("SequenceMask", "SequenceLast", "SequenceReverse")),
    Case("SequenceMask", (4, 3, 2), LENGTHS, use_sequence_length=True, value=-7),
    Case("SequenceMask", (3, 4), given([0, 9, 2], "int32"), use_sequence_length=True, axis=1),
    Case("SequenceLast", (4, 3, 2), LENGTHS, use_sequence_length=True),
    Case("SequenceLast", (3, 4), LENGTHS, use_sequence_length=True, axis=1),
    Case("SequenceReverse", (4, 3, 2), LENGTHS, use_sequence_length=True),
    Case("SequenceReverse", (3, 4), LENGTHS, use_sequence_length=True, axis=1).differs("MXNet takes only axis 0"),
]
