"""Fine-tune all-MiniLM-L6-v2 from its ONNX file to sort banking questions, and export it again.

The questions are Banking77 (Casanueva et al., PolyAI, 2020; CC BY 4.0).

pip install ".[onnx]" huggingface_hub "tokenizers>=1"
git clone https://github.com/PolyAI-LDN/task-specific-datasets
python examples/fine_tune_minilm.py task-specific-datasets/banking_data
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import CompiledTokenizer, Padding, Tokenizer, Truncation

import oarlock
import oarlock_mx as mx

MODEL, TOKENS = "Xenova/all-MiniLM-L6-v2", 32


@oarlock.custom_op(shapes=lambda scores: {"label": scores[:1]})
def smooth_softmax(scores, label, *, smoothing=0.1, xp):
    powers = xp.exp(scores - scores.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


@smooth_softmax.backward
def _(output, label, smoothing, xp):
    is_right = label[:, None] == xp.arange(output.shape[1])
    return output - (1 - smoothing) * is_right - smoothing / output.shape[1], None


def read(path: Path, tokenizer: CompiledTokenizer, most: int | None) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The model's inputs, and each question's intent."""
    with path.open(newline="", encoding="utf-8") as file:
        rows = np.random.default_rng(0).permutation(list(csv.reader(file))[1:])
    labels, questions = np.unique(rows[:, 1], return_inverse=True)[1], rows[:most, 0].tolist()
    encoded = tokenizer.encode_batch(questions, padding=Padding(length=TOKENS), truncation=Truncation(TOKENS))
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.array([getattr(each, field) for each in encoded]) for name, field in fields.items()}, labels[:most]


def classifier(encoder: mx.sym.Symbol, classes: int) -> mx.sym.Symbol:
    """On the mean of the tokens that are not padding."""
    mask = mx.sym.expand_dims(mx.sym.Cast(encoder.get_internals()["attention_mask"], dtype="float32"), axis=2)
    sentence = mx.sym.broadcast_div(mx.sym.sum(mx.sym.broadcast_mul(encoder, mask), axis=1), mx.sym.sum(mask, axis=1))
    scores = mx.sym.FullyConnected(sentence, num_hidden=classes, name="intent")
    return smooth_softmax(scores, mx.sym.Variable("label"), name="probabilities")


def main() -> None:
    parser = argparse.ArgumentParser(description="Fine-tune all-MiniLM-L6-v2 on Banking77.")
    parser.add_argument("data", type=Path, help="the folder with train.csv and test.csv")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--rows", type=int, help="use only so many questions of each file")
    parser.add_argument("--output", type=Path, default=Path("banking.onnx"))
    args = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    train, test = (read(args.data / f"{part}.csv", tokenizer, args.rows) for part in ("train", "test"))
    encoder = oarlock.Model.load(hf_hub_download(MODEL, "onnx/model.onnx"))

    with oarlock.local(workers=args.workers) as client:
        job = client.submit(
            classifier(encoder.symbol, 77),
            params=encoder.params,
            allow_missing=True,
            train=train,
            validation=test,
            batch_size=32,
            epochs=args.epochs,
            optimizer="adam",
            optimizer_params={"learning_rate": 5e-5, "lr_mult": {"intent_weight": 100, "intent_bias": 100}},
            metrics=["accuracy"],
        )
        result = job.wait()
    print(f"Test accuracy: {result.metrics['validation']['accuracy']:.4f}")

    result.model.to_onnx(args.output)
    import onnxruntime  # after the export, which turns its telemetry off

    questions = {name: values[:256] for name, values in test[0].items()}
    (served,) = onnxruntime.InferenceSession(args.output).run(None, questions)
    print(
        f"ONNX Runtime's scores from {args.output} differ by {abs(served - result.model.predict(questions)).max():.1e}."
    )


if __name__ == "__main__":
    main()
