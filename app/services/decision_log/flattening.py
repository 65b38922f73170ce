"""Reading logged applications as flat fields, whichever way their policy version let callers nest them."""

from collections.abc import Mapping

import msgspec

from app.schema.nesting import ApplicationFlattener
from app.services.context import Context
from app.services.registry.loading import load_policy


class LoggedApplicationReader:
    def __init__(self, context: Context, product: str) -> None:
        self._context, self._product = context, product
        self._flatteners: dict[int, ApplicationFlattener] = {}  # by policy version

    def read(self, application_json: str, policy_version: int) -> Mapping[str, object]:
        """Return the application with each value that has a source under its field's name."""
        if policy_version not in self._flatteners:
            policy = load_policy(self._context, self._product, policy_version)
            self._flatteners[policy_version] = ApplicationFlattener(policy.sources)
        return self._flatteners[policy_version].flatten(msgspec.json.decode(application_json))
