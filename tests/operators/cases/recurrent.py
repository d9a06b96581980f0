from tests.operators.case import Case, given, spread


def network(mode, gates, layers=1, ways=1, **attributes):
    """Over 3 steps of 2 examples with 3 features, and states of 2."""
    size = sum(ways * 2 * gates * (width + 2 + 2) for width in [3] + [2 * ways] * (layers - 1))
    states = [(layers * ways, 2, 2)] * (2 if mode == "lstm" else 1)
    settings = {"mode": mode, "state_size": 2, "num_layers": layers, "bidirectional": ways == 2}
    return Case("RNN", (3, 2, 3), spread((size,), -0.7, 0.7), *states, **settings, **attributes)


SCORES = (5, 3, 4)

CASES = [
    network("rnn_relu", 1),
    network("rnn_tanh", 1, layers=2, state_outputs=True),
    network("lstm", 4, layers=2, ways=2, state_outputs=True),
    network("gru", 3, layers=2, ways=2, state_outputs=True),
    network("lstm", 4, layers=3, p=0.4).random(),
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
