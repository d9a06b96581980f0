from tests.operators.case import Case, given, spread


def network(mode, gates, layers=1, ways=1, lengths=None, **attributes):
    """Over 3 steps of 2 examples with 3 features, and states of 2."""
    out = attributes.get("projection_size", 2)
    projection = 2 * attributes.get("projection_size", 0)
    size = sum(ways * (2 * gates * (width + out + 2) + projection) for width in [3] + [out * ways] * (layers - 1))
    states = [(layers * ways, 2, out), (layers * ways, 2, 2)][: 2 if mode == "lstm" else 1]
    if lengths:
        states.append(given(lengths, "int32"))
        attributes["use_sequence_length"] = True
    settings = {"mode": mode, "state_size": 2, "num_layers": layers, "bidirectional": ways == 2}
    return Case("RNN", (3, 2, 3), spread((size,), -0.7, 0.7), *states, **settings, **attributes)


SCORES = (5, 3, 4)
CPU_IGNORES = "MXNet heeds this option only on a GPU"

CASES = [
    network("rnn_relu", 1),
    network("rnn_tanh", 1, layers=2, state_outputs=True),
    network("lstm", 4, layers=2, ways=2, state_outputs=True),
    network("gru", 3, layers=2, ways=2, state_outputs=True),
    network("lstm", 4, layers=3, p=0.4).random(),
    network("lstm", 4, layers=2, ways=2, state_outputs=True, projection_size=1).differs(
        "MXNet trains it only on a GPU"
    ),
    network("lstm", 4, state_outputs=True, lstm_state_clip_min=-0.3, lstm_state_clip_max=0.5).differs(CPU_IGNORES),
    network("lstm", 4, 2, 2, [1, 3], state_outputs=True, projection_size=3).differs(CPU_IGNORES),
    network("gru", 3, 2, 2, [2, 0], state_outputs=True).without_symbol("MXNet takes a GRU's lengths only by name"),
    Case("_rnn_param_concat", (4,), (2,), dim=0),
    Case("CTCLoss", SCORES, given([[1, 2, 3], [2, 2, 0], [3, 0, 0]])),
    Case("CTCLoss", SCORES, given([[0, 0, 1], [2, -1, -1], [1, 0, -1]], "int32"), blank_label="last"),
    Case(
        "CTCLoss",
        *(SCORES, given([[1, 2, 3], [2, 2, 1], [3, 1, 1]]), given([5, 3, 2]), given([2, 2, 1])),
        use_data_lengths=True,
        use_label_lengths=True,
    ),
    Case("ctc_loss", (2, 2, 3), given([[1, 1], [1, 2]])).differs("MXNet's gradient for a label too long is arbitrary"),
]
