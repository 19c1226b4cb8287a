import json
import time
from contextlib import ExitStack

import numpy as np
import pytest
from prometheus_client import generate_latest
from sklearn import metrics as reference

from streamcm import ConfusionMatrix, Floor, LateLabels, Monitor
from streamcm.integrations.prometheus import Collector, worker_families
from streamcm.integrations.server import Server
from streamcm.sources.kafka.status import Status
from tests.brokers import wait_until
from tests.prometheus import EXAMPLES, promtool, running


def test_promtool_accepts_the_configuration_and_its_rules():
    promtool("check", "config", EXAMPLES / "prometheus.yml")


STORE = 'streamcm_store_info{store="s",'
ALERTS = {  # the series that raise each alert, and then healthy ones
    "StreamcmIncident": ({'streamcm_alert_firing{alert="a",': "1x30"}, {}),
    "StreamcmFallingBehind": (
        {
            "streamcm_consumer_lag_messages{": "700x30",
            "streamcm_consumer_messages_total{": "0+600x30",
        },
        {
            "streamcm_consumer_lag_messages{": "500x30",
            "streamcm_consumer_messages_total{": "0+600x30",
        },
    ),
    "StreamcmWaiting": (
        {"streamcm_consumer_waiting{": "1x30"},
        {"streamcm_consumer_waiting{": "0x30"},
    ),
    "StreamcmBadRows": (
        {'streamcm_rows_total{outcome="bad_row",': "0+2x30", "streamcm_rows_total{": "0+98x30"},
        {'streamcm_rows_total{outcome="bad_row",': "0+1x30", "streamcm_rows_total{": "0+199x30"},
    ),
    "StreamcmNoCounts": ({"streamcm_readable{": "1x5 stale"}, {"streamcm_readable{": "1x30"}),
    "StreamcmCountedTwice": (
        {STORE + 'instance="a",': "1x30", STORE + 'instance="b",': "1x30"},
        {STORE + 'instance="a",': "1x30"},
    ),
}


def test_each_alert_rule_fires_on_its_fault_and_on_nothing_else(tmp_path):
    assert (EXAMPLES / "alert_rules.yml").read_text().count("- alert:") == len(ALERTS)

    def case(series, firing):
        samples = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing]
        expression = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": f'{s}job="m"}}', "values": v} for s, v in series.items()],
            "promql_expr_test": [{"expr": expression, "eval_time": "25m", "exp_samples": samples}],
        }

    cases = [case(faulty, [name]) for name, (faulty, _) in ALERTS.items()]
    cases += [case(healthy, []) for _, healthy in ALERTS.values()]
    rules = [str(EXAMPLES / f"{kind}_rules.yml") for kind in ("recording", "alert")]
    (tmp_path / "cases.yml").write_text(json.dumps({"rule_files": rules, "tests": cases}))
    promtool("test", "rules", tmp_path / "cases.yml")


def traffic(seed, size, skill, hour):
    rng = np.random.default_rng(seed)
    scores = rng.random(size)
    true = (rng.random(size) < skill * scores + (1 - skill) / 2).astype(float)
    true[::10] = np.nan
    times = np.full(size, np.datetime64("2026-03-01T00:00:00") + np.timedelta64(hour, "h"))
    return {"t": true, "s": scores, "shop": rng.choice(["a", 'b\n"'], size), "ts": times}


class Pod:
    def __init__(self, state, lag=0, **options):
        self._collector, self._status = (
            Collector(state, **options),
            Status("", (), lag, 0, 0, 0, None),
        )

    def collect(self):
        return [*self._collector.collect(), *worker_families(self._status)]

    def served(self):
        return Server("127.0.0.1:0", page=str, metrics=lambda: generate_latest(self), check=str)


def test_every_dashboard_query_and_recorded_metric_is_right_on_a_real_server(tmp_path):
    """Two unlike pods of one model, for which the mean of their metrics would be wrong."""
    settings = {"true": "t", "score": "s", "threshold": 0.5, "time": "ts", "window": "1h"}
    monitors = [Monitor(**settings, by="shop") for _ in range(2)]
    for seed, monitor in enumerate(monitors):
        monitor.update_many(traffic(seed, 20_000, 0, 0))  # old, and no part of what is recent
    incidents = monitors[0].alerts([Floor("accuracy", 0.9, name="low")], where={"shop": "a"})
    matrix, crowded = ConfusionMatrix(), ConfusionMatrix()
    matrix.update_many(list("aabc"), list("aabb"))
    crowded.update_many(range(50), range(50))
    with ExitStack() as stack:
        joined = stack.enter_context(LateLabels(tmp_path / "s.db", true="t", pred="p", id="id"))
        joined.add_predictions({"id": range(6), "p": [0, 1, 1, 1, 1, 1]})
        joined.add_labels({"id": [0], "t": [1]})
        pods = {
            "scores": [Pod(monitors[0], 3, incidents=lambda: incidents), Pod(monitors[1], 4)],
            "matrix": [Pod(matrix)],
            "crowded": [Pod(crowded, max_series=100)],
            "joined": [Pod(joined)],
        }
        jobs = {job: [stack.enter_context(p.served()).url for p in ps] for job, ps in pods.items()}
        query = stack.enter_context(running(tmp_path, jobs))
        wait_until(lambda: len(query("count_over_time(streamcm_readable[1m]) > 2")) == 5, 60)
        batches = traffic(2, 3000, 1, 1), traffic(3, 500, -0.5, 1)
        for monitor, batch in zip(monitors, batches, strict=True):
            monitor.update_many(batch)
        joined.add_labels({"id": [1, 2, 3, 4], "t": [1, 1, 1, 0]})
        true, scores, shops = (np.concatenate([b[k] for b in batches]) for k in ("t", "s", "shop"))
        true, scores, shops = (values[~np.isnan(true)] for values in (true, scores, shops))
        predicted = scores >= 0.5

        def by_shop(metric, **options):
            return {s: metric(true[shops == s], predicted[shops == s], **options) for s in {*shops}}

        f1 = reference.f1_score(true, predicted, average=None)
        expected = {
            "Accuracy": {"": reference.accuracy_score(true, predicted)},
            "Macro F1": {"": f1.mean()},
            "Labelled, of all time": {"": 0.9},
            "Firing alerts": {"": 1},
            "Lag, in messages": {"": 7},
            "Pooled slices and classes": {"": 0},
            "Accuracy of the 10 worst slices": by_shop(reference.accuracy_score),
            "F1 of the 10 worst classes": {"0": f1[0], "1": f1[1]},
            "Share of predictions, for the 10 largest classes": {
                "0": 1 - predicted.mean(),
                "1": predicted.mean(),
            },
            "Mean loss of scores": {
                "log_loss": reference.log_loss(true, scores),
                "brier": reference.brier_score_loss(true, scores),
            },
            "Share of rows not counted": {"missing_label": 0.1},
            "Incidents": {"low accuracy a": 1},
        }
        panels = json.loads((EXAMPLES / "dashboard.json").read_text())["panels"]
        queries = {
            panel["title"]: target["expr"] for panel in panels for target in panel["targets"]
        }
        assert queries.keys() == expected.keys()

        def answer(expression, job="scores"):
            return {
                " ".join(
                    v for k, v in sorted(labels.items()) if k not in ("__name__", "job")
                ): value
                for labels, value in query(expression.replace("$job", job))
            }

        def becomes(expression, values, job="scores"):
            # Prometheus extrapolates each pod's increase by a slightly different factor.
            close, deadline = pytest.approx(values, abs=0.006), time.monotonic() + 20
            while (found := answer(expression, job)) != close and time.monotonic() < deadline:
                time.sleep(0.05)
            assert found == close, expression

        def recorded(name, labels=""):
            return f'sum without (class, loss) (streamcm:{name}:recent{{job="$job",{labels}}})'

        for title, expression in queries.items():
            becomes(expression, expected[title])
        becomes(queries["Accuracy"], {"": 0.75}, "joined")
        becomes(recorded("macro_f1"), by_shop(reference.f1_score, average="macro"))
        becomes(recorded("precision", 'class="1"'), by_shop(reference.precision_score))
        becomes(recorded("recall", 'class="1"'), by_shop(reference.recall_score))
        brier = {s: ((true - scores)[shops == s] ** 2).mean() for s in {*shops}}
        becomes(recorded("mean_loss", 'loss="brier"'), brier)
        assert answer(queries["Macro F1"], "matrix") == pytest.approx({"": 5 / 9})
        assert answer(queries["Firing alerts"], "matrix") == {"": 0}
        assert answer(queries["Accuracy"], "crowded") == {"": 1}
        assert answer(queries["Pooled slices and classes"], "crowded") == {"": 35}
        assert answer(queries["Macro F1"], "crowded") == {}
        assert query('streamcm:macro_f1:recent{job="crowded"}') == []
        assert len(query('ALERTS{alertname="StreamcmIncident",shop="a"}')) == 1
