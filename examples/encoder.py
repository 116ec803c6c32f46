"""Certify a text classifier: a frozen Hugging Face encoder under a random linear head.

    pip install transformers
    python examples/encoder.py reviews.csv --text review --label score

The encoder costs no KL and runs once for each example. docs/encoders.md has more.
"""

import argparse
import csv
from pathlib import Path

from torch import nn
from transformers import AutoModel, AutoTokenizer

from riskcert.torch import fit


class Classifier(nn.Module):
    def __init__(self, encoder, label_count):
        super().__init__()
        self.encoder = AutoModel.from_pretrained(encoder).requires_grad_(False)
        self.head = nn.Linear(self.encoder.config.hidden_size, label_count)

    def forward(self, input_ids, attention_mask):
        tokens = self.encoder(input_ids, attention_mask).last_hidden_state
        sentence = (tokens * attention_mask[..., None]).sum(1)
        return self.head(nn.functional.normalize(sentence))


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("file", type=Path, help="a UTF-8 CSV file with a header")
parser.add_argument("--text", default="text", help="the column of text")
parser.add_argument("--label", default="label", help="the column of labels")
parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
parser.add_argument("--tokens", type=int, default=128, help="longer texts are cut")
parser.add_argument("--prior-fraction", type=float, default=0.5)
options = parser.parse_args()

with options.file.open(encoding="utf-8-sig", newline="") as file:
    reader = csv.DictReader(file)
    if not {options.text, options.label} <= set(reader.fieldnames or ()):
        parser.error(f"--text and --label must name columns among {reader.fieldnames}")
    rows = list(reader)
texts, labels = ([row[column] for row in rows] for column in (options.text, options.label))

# The tokenizer and the length are fixed in advance, so each input depends on one example only.
tokenized = AutoTokenizer.from_pretrained(options.encoder)(
    texts,
    padding="max_length",
    truncation=True,
    max_length=options.tokens,
    return_token_type_ids=False,
    return_tensors="pt",
)
result = fit(
    Classifier(options.encoder, len(set(labels))),
    (dict(tokenized), labels),
    prior_fraction=options.prior_fraction,
    pretrained=True,  # asserts that the encoder never saw these examples
)
print(result.certificate)
print(f"Predictor: {result.kind}. The posterior's KL: {result.kl:.1f} nats")
