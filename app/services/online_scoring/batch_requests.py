"""Decide the items of a /score/batch body, each independently of the others."""

import asyncio
from typing import Any

import msgspec
from pydantic import Field

from app.errors import FieldError, InvalidInput, TooLarge, Unavailable
from app.schema.json_parsing import parse_json
from app.schema.json_size import count_max_values, measure_json_list
from app.schema.validation import StrictModel, validate_model
from app.services.online_scoring.batcher import RequestBatcher
from app.services.online_scoring.schemas import DecisionResponse, Submission, build_batch_submission

MAX_BATCH_REQUESTS = 10_000
_MAX_UNMEASURED_BYTES = 1 << 20  # the size of a single request
_MAX_FALLBACK_VALUES = 500_000  # about 50 MB as objects
_MAX_ITEM_VALUES = 2_500  # above the column count of the widest model
_MAX_CONTAINERS = 10 * MAX_BATCH_REQUESTS
_SLICE_SIZE = 96  # items are queued in slices, so that single requests never wait long behind them
_MAX_CONCURRENT_SLICES = 3  # one slice is parsed and another scored while a third is committed


class _BatchRequest(StrictModel):
    requests: list[Any] = Field(strict=True)


def _check_item_count(item_count: int) -> None:
    if item_count > MAX_BATCH_REQUESTS:
        raise TooLarge(f"A batch holds at most {MAX_BATCH_REQUESTS:,} requests.")


async def _parse_envelope(body: bytearray) -> object:
    """Split `body` into unparsed items. Parsing them all at once would block single requests."""
    if len(body) > _MAX_UNMEASURED_BYTES:
        size = await asyncio.to_thread(measure_json_list, body, MAX_BATCH_REQUESTS)
        _check_item_count(size.item_count)
        if size.max_item_values > _MAX_ITEM_VALUES or size.container_count > _MAX_CONTAINERS:
            raise TooLarge(
                f"A batch over 1 MiB holds at most {_MAX_ITEM_VALUES:,} values in one request, "
                f"and {_MAX_CONTAINERS:,} objects and arrays in all."
            )
    try:
        return msgspec.json.decode(body, type=dict[str, list[msgspec.Raw]])
    except (ValueError, RecursionError) as error:
        if count_max_values(body) <= _MAX_FALLBACK_VALUES:
            return parse_json(body)  # reports the same errors as for a single request
        detail = f'is not valid JSON of the form {{"requests": [...]}}: {error}'
        raise InvalidInput.from_field_errors(FieldError("body", detail), code="invalid_json") from None


def _parse_item(item: object, caller: str) -> Submission | InvalidInput:
    try:
        return build_batch_submission(
            parse_json(bytes(item)) if isinstance(item, msgspec.Raw) else item, caller
        )
    except InvalidInput as error:  # copy it, since its traceback references the parsed item
        return InvalidInput(error.message, code=error.code, errors=error.errors)


async def _decide_slice(
    batcher: RequestBatcher, items: list[object], caller: str
) -> list[DecisionResponse] | Unavailable:
    parsed_items = [_parse_item(item, caller) for item in items]
    try:
        responses = iter(
            await batcher.decide([item for item in parsed_items if isinstance(item, Submission)])
        )
    except Unavailable as error:
        return error
    return [next(responses) if isinstance(item, Submission) else item for item in parsed_items]


async def decide_batch(batcher: RequestBatcher, body: bytearray, caller: str) -> list[DecisionResponse]:
    """Return a response or an error for each item. Raise `Unavailable` only if nothing was committed."""
    items = validate_model(_BatchRequest, await _parse_envelope(body), "body").requests
    _check_item_count(len(items))
    responses_by_offset: dict[int, list[DecisionResponse]] = {}
    offsets = iter(range(0, len(items), _SLICE_SIZE))
    failures: list[Unavailable] = []

    async def decide_remaining_slices() -> None:
        for offset in offsets:
            slice_items = items[offset : offset + _SLICE_SIZE]
            result = failures[0] if failures else await _decide_slice(batcher, slice_items, caller)
            if isinstance(result, Unavailable):
                failures.append(result)
                result = [result] * len(slice_items)
            responses_by_offset[offset] = result

    await asyncio.gather(*(decide_remaining_slices() for _ in range(_MAX_CONCURRENT_SLICES)))
    responses = [
        response for offset in sorted(responses_by_offset) for response in responses_by_offset[offset]
    ]
    if failures and not any(isinstance(response, bytes) for response in responses):
        raise failures[0]
    return responses
