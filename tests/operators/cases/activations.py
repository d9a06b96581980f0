from tests.operators.case import Case, given, spread

CASES = [
    *(Case("Activation", (2, 3, 4), act_type=kind) for kind in ("relu", "sigmoid", "tanh", "softrelu", "softsign")),
    *(Case("Activation", spread((9,), -120, 120), act_type=kind) for kind in ("sigmoid", "softrelu")),
    *(Case("LeakyReLU", (2, 3, 4), act_type=kind) for kind in ("leaky", "elu", "gelu")),
    Case("LeakyReLU", (2, 3, 4), act_type="selu").differs("MXNet's gradient is not the derivative below 0"),
    Case("LeakyReLU", given([-3, -0.5, 0, 2]), act_type="selu"),
    Case("LeakyReLU", (2, 3), slope=0.1),
    Case("LeakyReLU", (2, 3), act_type="elu", slope=1.5),
    Case("LeakyReLU", (2, 3), slope=-0.5).differs("MXNet takes the input's sign from the output"),
    Case("LeakyReLU", (2, 3), act_type="elu", slope=-0.5).differs("MXNet takes the input's sign from the output"),
    Case("LeakyReLU", (2, 3, 4, 2), (3,), act_type="prelu"),
    Case("LeakyReLU", (2, 3, 4), (1,), act_type="prelu"),
    Case("LeakyReLU", (2, 3, 4), (2, 3), act_type="prelu"),
    Case("LeakyReLU", (4,), (4,), act_type="prelu"),
    Case("LeakyReLU", (3, 4), act_type="rrelu").differs("MXNet crashes"),
    Case("LeakyReLU", (3, 4), act_type="rrelu").inference().differs("MXNet leaves its mask unwritten"),
    Case("Dropout", (4, 6), p=0.3).random(),
    Case("Dropout", (4, 3, 5), axes=(0, 2)).random(),
    Case("Dropout", (4, 6), mode="always").inference().random(),
    Case("Dropout", (4, 6), cudnn_off=True).inference(),
    Case("Dropout", (4, 6), p=0),
]
