"""Replay 10,000 decisions over HTTP after two promotions, a policy change, new outcomes and a restart."""

from benchmarks.environment import DATABASES, BenchmarkEnvironment
from benchmarks.markdown import print_markdown
from tests.api.test_decisions import log_decisions_across_changes


def main():
    rows = []
    with BenchmarkEnvironment(("logit", "svm", "boost")) as environment:
        for database in DATABASES:
            with environment.create_deployment(database) as deployment:
                responses = log_decisions_across_changes(deployment, 10_000)
                admin = deployment.start_server().get_client()
                replays = (
                    admin.post(f"/decisions/{response['decision_id']}/replay").json()
                    for response in responses
                )
                rows.append((database, len(responses), sum(replay["matches"] for replay in replays)))
    print_markdown(("Database", "Decisions", "Replayed exactly"), rows)


if __name__ == "__main__":
    main()
