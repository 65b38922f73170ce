"""Evaluate `contexts.json` with zen-engine in each documented way, and time the fastest on all of it."""

import asyncio
import json
import time
from pathlib import Path

import zen

SAMPLE_SIZE = 2000
BATCH_SIZE = 500


def build_evaluators(layout, graph):
    """Return functions from a list of contexts to their results, by name. Each graph is compiled once."""
    engine = zen.ZenEngine({"loader": {"type": "static", "content": {layout: graph}}})
    decision = engine.create_decision(zen.ZenDecisionContent(json.dumps(graph)))

    def evaluate_batch(contexts):
        requests = [{"key": layout, "context": context} for context in contexts]
        return [response["data"]["result"] for response in engine.evaluate_batch(requests)]

    async def evaluate_concurrently(contexts):
        return [
            response["result"] for response in await asyncio.gather(*map(decision.async_evaluate, contexts))
        ]

    return {
        "Decision.evaluate": lambda contexts: [decision.evaluate(context)["result"] for context in contexts],
        "Engine.evaluate": lambda contexts: [
            engine.evaluate(layout, context)["result"] for context in contexts
        ],
        "Engine.evaluate_batch": evaluate_batch,
        "Decision.async_evaluate": lambda contexts: asyncio.run(evaluate_concurrently(contexts)),
    }


def measure_evaluator(evaluate, contexts):
    started, results = time.perf_counter(), []
    for start in range(0, len(contexts), BATCH_SIZE):
        results += evaluate(contexts[start : start + BATCH_SIZE])
    return time.perf_counter() - started, results


def main():
    contexts = json.loads(Path("contexts.json").read_text())
    encodings = {"dictionaries": contexts, "JSON text": [json.dumps(context) for context in contexts]}
    methods = {
        f"{name} on {encoding}, {layout}": (evaluate, encoded_contexts)
        for layout, graph in json.loads(Path("graphs.json").read_text()).items()
        for name, evaluate in build_evaluators(layout, graph).items()
        for encoding, encoded_contexts in encodings.items()
        if (name, encoding) != ("Engine.evaluate_batch", "JSON text")  # it would be read as one string
    }
    fastest = min(
        methods, key=lambda name: measure_evaluator(methods[name][0], methods[name][1][:SAMPLE_SIZE])[0]
    )
    seconds, results = measure_evaluator(*methods[fastest])
    Path("results.json").write_text(json.dumps({"method": fastest, "seconds": seconds, "results": results}))


if __name__ == "__main__":
    main()
