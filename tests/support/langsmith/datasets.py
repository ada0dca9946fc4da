"""Routes for datasets, their examples, and uploaded experiments."""

import uuid

from tests.support.langsmith.server import FakeHTTPError, register_route
from tests.support.langsmith.store import parse_datetime


def add_dataset(fake, name, examples=(), *, is_external=False):
    """Create and return a dataset. Each of `examples` is (inputs, outputs)."""
    dataset_id = str(uuid.uuid4())
    rows = [
        {"id": str(uuid.uuid4()), "dataset_id": dataset_id, "inputs": inputs, "outputs": outputs}
        for inputs, outputs in examples
    ]
    dataset = {"id": dataset_id, "name": name, "externally_managed": is_external, "examples": rows}
    fake.state["datasets"][name] = dataset
    return dataset


@register_route("GET", "/datasets")
def list_datasets(fake, request):
    return [
        {"id": dataset["id"], "name": name}
        for name, dataset in fake.state["datasets"].items()
        if request.get_param("name") in (None, name)
    ]


@register_route("GET", "/examples")
def list_examples(fake, request):
    offset, limit = int(request.get_param("offset", 0)), int(request.get_param("limit", 100))
    if limit > 100:
        raise FakeHTTPError(422, "limit must be at most 100")
    for dataset in fake.state["datasets"].values():
        if dataset["id"] == request.get_param("dataset"):
            return dataset["examples"][offset : offset + limit]
    raise FakeHTTPError(404, "Dataset not found")


@register_route("POST", "/datasets/upload-experiment")
def upload_experiment(fake, request):
    body = request.json
    name, dataset_name = body["experiment_name"], body["dataset_name"]
    start, end = (
        parse_datetime(body["experiment_start_time"]),
        parse_datetime(body["experiment_end_time"]),
    )
    for row in body["results"]:
        uuid.UUID(row["row_id"])
        if not isinstance(row["inputs"], dict):
            raise FakeHTTPError(422, "inputs must be an object")
        if not start <= parse_datetime(row["start_time"]) <= parse_datetime(row["end_time"]) <= end:
            raise FakeHTTPError(422, "a row's times must be within the experiment's")
    dataset = fake.state["datasets"].get(dataset_name)
    dataset = dataset or add_dataset(fake, dataset_name, is_external=True)
    if not dataset["externally_managed"]:
        raise FakeHTTPError(400, "The dataset was not created by this endpoint")
    if name in fake.state["experiments"]:
        raise FakeHTTPError(409, "Session already exists")
    fake.state["experiments"][name] = body
    return {"dataset": {"id": dataset["id"]}, "experiment": {"id": str(uuid.uuid4()), "name": name}}
