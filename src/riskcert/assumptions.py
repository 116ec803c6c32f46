"""Assumptions, stored by key so that rewording a sentence needs no new file format."""

import msgspec

from riskcert.errors import InputError, format_value

TEMPLATES = {
    # The sample, the model and what was declared
    "independent-examples": (
        "The examples are independent draws from the data that the model will meet."
    ),
    "independent-within-class": "Each class's examples are independent draws from that class.",
    "true-frequencies": "The class frequencies that were given are the real ones.",
    "class-shares": (
        "The classes occur in the sample as often as they do in real data: it was not balanced, "
        "oversampled or collected class by class."
    ),
    "equal-class-counts": (
        "Every class has exactly the same number of examples, which suggests a balanced test set. "
        "The error, costs, precision and F1 hold only if real classes are equally common. If they "
        "are not, certify with --frequencies."
    ),
    "fixed-sample-size": (
        "The sample size was fixed before any result was seen: examples were not added until the "
        "result looked good."
    ),
    "one-growing-sample": (
        "Every look was at one growing sample, and the sequential gate was chosen before the first."
    ),
    "fixed-requirements": "The requirements were fixed before any result was seen.",
    "held-out": "The examples played no part in training or tuning the model.",
    "fixed-prior": "The prior was fixed without seeing these examples.",
    "fresh-weights": "The model draws fresh weights from its posterior for every prediction.",
    "one-draw": "The model was drawn once from its posterior, not picked among several draws.",
    "one-draw-per-candidate": "Each candidate was drawn once from its posterior.",
    "soft-predictions": (
        "The numbers describe the probability that the model puts on each class, not its most "
        "likely class."
    ),
    "inferred-labels": (
        "The labels were taken from the data. Every number but the error and accuracy assumes no "
        "others exist."
    ),
    "inferred-labels-by-class": (
        "The labels were taken from the data. Every number assumes no others exist."
    ),
    "inferred-groups": (
        "The groups were taken from the data. The numbers by group assume that no others exist."
    ),
    "declared-in-advance": "Declared costs and queries were fixed before seeing the results.",
    "declared-types": "The error types or bands were fixed before seeing the results.",
    "candidates": (
        "At most {:,} models or settings, all fixed in advance, were tried on these examples."
    ),
    # Rows and counts that the caller supplies
    "asserted-independence": (
        "The user asserted that the examples are independent, so they were not checked for "
        "signs of dependence, such as repeated identifiers."
    ),
    "true-classes-in-rows": (
        "The given matrix has the true classes in its rows and the predictions in its columns."
    ),
    "matrix-orientation": (
        "The matrix has no axis titles. Its rows are assumed to be the true classes and its "
        "columns the predictions; if not, recall and precision are swapped (--rows predicted)."
    ),
    # Units and bounded values
    "independent-units": (
        "The units are independent draws from the data that the model will meet. Rows of one unit "
        "may depend on each other."
    ),
    "independent-units-within-class": "Each class's units are independent draws from that class.",
    "unit-averages": (
        "Each unit's rows are averaged, so every unit weighs the same however many rows it has."
    ),
    "value-range": "Every possible value lies between {} and {}, which were fixed in advance.",
    "capped-error": "Each value is the {} error of a prediction, counted as {} if it is larger.",
    "grades": "The grades were read as {}.",
    # Scores, thresholds and abstention
    "held-out-scores": (
        "The examples played no part in training, tuning or calibrating the model that gave the "
        "scores. Only the threshold may be chosen on them."
    ),
    "two-classes": "Every example belongs to one of the two classes.",
    "probability-scores": (
        "Scores never leave the range 0 to 1. Only calibration and the Brier score assume this."
    ),
    "score-dtype": (
        "Scores are compared with the threshold in {0}. In another precision, a score that equals "
        "the threshold in {0} may not reach it."
    ),
    "declared-requirements": (
        "The requirements were fixed before seeing the results, and no others were tried on these "
        "examples."
    ),
    "answered-only": (
        "Every number but the share answered describes only the cases that the model answers."
    ),
    # Repeated looks and proxy labels
    "whole-units": "Each unit was added with all of its rows: no unit grew between looks.",
    "independent-batches": (
        "Each batch is a fresh, independent sample of the data that the model met in its period, "
        "and played no part in training or tuning that model."
    ),
    "every-batch": "No batch was left out, cut short or repeated because of its results.",
    "units-within-batches": "No unit has rows in two batches.",
    "random-reference-subset": (
        "The examples with reference labels are a uniformly random subset of all of them."
    ),
    "fixed-proxy": (
        "The proxy labelled every example in the same way: it was not chosen, tuned or corrected "
        "using these reference labels. Nothing is assumed about its accuracy."
    ),
    # Decision rules, comparisons and margins
    "tuned-rule": (
        "Only the decision rule was tuned on these examples, and delta pays for that choice. Any "
        "tuning for other costs starts from this certificate: declaring them makes a new statement."
    ),
    "held-out-from-all": "The examples played no part in training or tuning any of the models.",
    "compared-in-advance": (
        "The models, and the metrics on which they are compared, were fixed before any result was "
        "seen."
    ),
    "margin-settings": (
        "The architecture, the classes, the preprocessing, the norm, the prior and the grids were "
        "fixed without seeing these examples. The model's weights may have been trained on them."
    ),
    "full-precision": "The model runs in float32 or float64, not in half precision or TF32.",
    # Training on a table
    "trained-on-prior-rows": (
        "The model, its decision rule and the size of the split were chosen from the prior's rows "
        "alone."
    ),
    "label-unseen-by-prior": (
        "As an exception, the error too assumes that no other labels exist, because the model "
        "depends on a label that only the certifying examples showed."
    ),
    "row-wise-estimator": (
        "The caller's estimator or preprocessor learns only from the rows that its fit method is "
        "given, and treats each new row independently of the others."
    ),
    # PyTorch models
    "reinitialized-weights": (
        "Training started from fresh weights, and the prior saw none of the certifying examples."
    ),
    "asserted-pretrained-weights": (
        "The user asserted that the pretrained weights never saw any of these examples."
    ),
    "asserted-prior": (
        "The user asserted that the prior, every fixed weight and any preprocessing were chosen "
        "without the certifying examples."
    ),
    "custom-prior-training": "The user's train_prior function read no certifying example.",
    "unfitted-inputs": (
        "The architecture, the settings, the seed and any preprocessing done before the call were "
        "chosen without the certifying examples."
    ),
    "inferred-output-labels": (
        "As an exception, the error too assumes that no other labels exist, because the certifying "
        "examples helped to match labels to the model's outputs. Declaring the labels avoids this."
    ),
    "one-random-row-per-unit": (
        "The units are independent. One random row of each was counted, so every unit has the same "
        "weight."
    ),
    "selected-prior-mean": (
        "The model is the prior's mean, whose held-out bound was lower than the posterior's bound. "
        "Delta covers that choice."
    ),
    "selected-single-draw": (
        "The model is a draw from the posterior, whose bound was lower than the held-out bound of "
        "the prior's mean. Delta covers that choice."
    ),
    "separate-prior-certificate": (
        "This comparison is about the prior's mean. It is a separate statement from the returned "
        "model's certificate, with its own delta."
    ),
}


class Assumption(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A key of `TEMPLATES`, and the values of its template's positional fields."""

    key: str
    values: tuple[str | int | float, ...] = ()


def format_assumption(assumption: Assumption | str) -> str:
    """The sentence that a reader sees. A format 1 file stores the sentence itself."""
    if isinstance(assumption, str):
        return assumption
    try:
        return TEMPLATES[assumption.key].format(*assumption.values)
    except (LookupError, ValueError) as error:
        raise InputError(f"The assumption {format_value(assumption)} is unknown.") from error
