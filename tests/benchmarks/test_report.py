"""A report of made-up runs: its numbers against NumPy's, what it marks, and which files it leaves."""

import csv
import dataclasses
import html
import json
import re
import sys

import matplotlib
import numpy as np
import pytest
from matplotlib.text import Text
from scipy import stats

from auxtasks import UsageError
from auxtasks.host import HostMetrics, SeedResult
from auxtasks.output import to_json
from auxtasks_benchmarks import Comparison, report
from auxtasks_benchmarks.agreement import spearman
from auxtasks_benchmarks.reporting import contents, host_tables, standings_tables
from auxtasks_benchmarks.reporting.formats import as_markdown
from auxtasks_benchmarks.reporting.panels import Picture
from auxtasks_benchmarks.reporting.plots import Painter
from auxtasks_benchmarks.reporting.reports import display, save_results
from auxtasks_benchmarks.reporting.tables import Table
from auxtasks_benchmarks.runs import Variant

SCALES = {"near": (10, 30), "far": (-100, 100)}
SHIFTS = {"q": 0, "good": 0.9, "level": 0, "bad": -0.9}
SEEDS = 8
METRICS = ["feature_rank", "feature_norm", "ebf_distance", "rsbf_distance", "path_error", "gradient_share"]
HOSTS = {
    "tabular": HostMetrics(title="Flow", x_axis="time", score=None, curve=None, columns=["solver", *METRICS[:5]]),
    "dqn": HostMetrics(title="DQN"),
    "pqn": HostMetrics(title="PQN"),
}


def made_up_metrics():
    """By metric, ``[agents, envs, seeds]`` values."""
    generator = np.random.default_rng(0)
    shape = (len(SHIFTS), len(SCALES), SEEDS)
    poor, good = np.array(list(SCALES.values())).T[..., None]
    shifts = np.array(list(SHIFTS.values()))[:, None, None]
    values = {name: generator.uniform(1, 9, shape) for name in [*METRICS, "steps_per_second", "parameters"]}
    for name in ("eval_return", "train_return"):
        values[name] = poor + (good - poor) * (generator.normal(0.5, 0.15, shape) + shifts)
    return values


VALUES = made_up_metrics()


def study(failed=(), flows=False, change=lambda variant: variant, agents=("dqn",)):
    """``change`` may alter a variant or drop it. The agents in ``failed`` lose 5 seeds on the first env."""
    variants = []
    runs = []
    hosts = ["tabular", *agents] if flows else agents
    for host in hosts:
        for (e, env), (a, name) in ((x, y) for x in enumerate(SCALES) for y in enumerate(SHIFTS)):
            flow = ("tabular", env, name) if flows and host != "tabular" else None
            variant = change(
                Variant(host=host, env=env, name=name, flow=flow, against="q", steps=100, scores=SCALES[env])
            )
            if variant is None:
                continue
            variants.append(variant)
            for seed in range(SEEDS):
                metrics = {metric: values[a, e, seed] for metric, values in VALUES.items()}
                if host == "tabular":
                    metrics = {metric: 2 * metrics[metric] for metric in METRICS} | {"solver": "exact"}
                if host == "pqn":
                    metrics["eval_return"] = 1000 - metrics["eval_return"]
                curves = {x: [[0, 100], [0, metrics[x]]] for x in ("train_return", "feature_rank") if x in metrics}
                features = None if host == "tabular" else np.random.default_rng([a, e, seed]).random((6, 3))
                result = SeedResult(seed=seed, metrics=metrics, curves=curves, features=features)
                if name in failed and e == 0 and seed >= 3:
                    result = SeedResult(seed=seed, error=ValueError())
                runs.append(variant.run(result))
    return Comparison("made up", {host: HOSTS[host] for host in hosts}, variants, runs, [])


def parts(comparison, kind):
    """The report's tables or pictures, by key."""
    every = [part for section in contents.sections(comparison).values() for part in section if isinstance(part, kind)]
    by_key = {part.key: part for part in every}
    assert len(by_key) == len(every)
    return by_key


def normalised(metric):
    poor, good = np.array(list(SCALES.values())).T[..., None]
    return (VALUES[metric] - poor) / (good - poor)


def expected_tables():
    """By table, the value of each numeric column, as one array with an entry a row."""
    final = normalised("eval_return")
    iqm = stats.trim_mean(final.reshape(len(SHIFTS), -1), 0.25, axis=1)
    mean = final.mean(axis=(1, 2))
    area = normalised("train_return").mean(axis=(1, 2))
    wins = (final[..., None] > final[0][:, None]).mean(axis=(1, 2, 3))
    means = {metric: values.mean(axis=-1) for metric, values in VALUES.items()}
    speed = np.median(VALUES["steps_per_second"], axis=-1)

    def contenders(values):
        return np.concatenate([values[:1] * np.nan, values[1:]])

    by_env = {
        "dqn": [
            means["eval_return"],
            means["train_return"],
            contenders(means["train_return"] - means["train_return"][0]),
            *(means[metric] for metric in METRICS if metric != "path_error"),
        ],
        "representations": [means["feature_rank"]],
        "tabular": [2 * means[metric] for metric in METRICS[:5]],
        "both_hosts": [*(x * means[metric] for metric in METRICS[2:5] for x in (1, 2)), means["gradient_share"]],
        "cost": [speed, speed[0] / speed, np.median(VALUES["parameters"], axis=-1)],
    }
    return {key: [column.T.ravel() for column in columns] for key, columns in by_env.items()} | {
        "verdicts": [iqm, contenders(iqm - iqm[0]), area, contenders(area - area[0])],
        "aggregates": [mean, contenders(mean - mean[0]), contenders(wins)],
        "scales": list(np.array(list(SCALES.values()), float).T),
    }


def csv_cells(folder, key):
    with (folder / f"tables/{key}.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert len(set(header)) == len(header)
    return [[x for name, x in zip(header, row, strict=True) if not name.endswith((": low", ": high"))] for row in rows]


def markdown_cells(folder, key):
    lines = (folder / f"tables/{key}.md").read_text().splitlines()
    return [line[2:-2].split(" | ") for line in lines if line.startswith("| ")][1:]


def latex_cells(folder, key):
    text = (folder / f"tables/{key}.tex").read_text().replace("$-$", "-").replace("{[}", "[").replace("{]}", "]")
    return [line.removesuffix(r" \\").split(" & ") for line in text.splitlines() if " & " in line][1:]


def html_cells(folder, key):
    title = (folder / f"tables/{key}.md").read_text().splitlines()[0].strip("*")
    page = html.unescape((folder / "report.html").read_text())
    table = page.partition(f"<caption>{title}</caption>")[2].partition("</table>")[0]
    rows = re.findall(r'<tr>(<th scope="row">.*?)</tr>', table, re.DOTALL)
    return [re.findall(r"<t[hd][^>]*>(.*?)</t[hd]>", row) for row in rows]


def numbers(cell):
    """A cell's value, and its interval's ends if it has them. A cell of words has none."""
    if not re.fullmatch(r"-?\d[\d.e\-, \[\]]*", cell):
        return []
    return [float(x) for x in re.findall(r"-?[\d.]+(?:e-?\d+)?", cell)]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    return report(study(flows=True), out=tmp_path_factory.mktemp("report"), progress=False).parent


@pytest.mark.parametrize("read", [csv_cells, markdown_cells, latex_cells, html_cells])
@pytest.mark.parametrize("key", expected_tables())
def test_the_numbers_in_a_table_are_numpys(written, key, read):
    rows = read(written, key)
    expected = np.transpose(expected_tables()[key])
    assert len(rows) == len(expected)
    for row, values in zip(rows, expected, strict=True):
        shown = [found for cell in row if (found := numbers(cell))]
        for (value, *ends), truth in zip(shown, values[~np.isnan(values)], strict=True):
            if read is csv_cells:
                assert value == pytest.approx(truth)
            else:
                # Text has three significant digits, and none beyond the second of its interval's width.
                assert abs(value - truth) <= 0.005 * abs(truth) + (0.05 * (ends[1] - ends[0]) if ends else 0)


def test_a_tables_intervals_are_students_and_are_the_same_in_every_format(written):
    with (written / "tables/dqn.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    ends = np.array([[row[f"greedy return at the end: {end}"] for end in ("low", "high")] for row in rows], float)
    returns = VALUES["eval_return"].swapaxes(0, 1).reshape(-1, SEEDS)
    student = np.transpose(stats.t.interval(0.95, SEEDS - 1, returns.mean(axis=1), stats.sem(returns, axis=1)))
    width = np.diff(student)
    assert (np.abs(ends - student) < 0.1 * width).all()
    for read in (markdown_cells, latex_cells, html_cells):
        shown = np.array([next(filter(None, map(numbers, row)))[1:] for row in read(written, "dqn")])
        assert (np.abs(shown - ends) <= 0.005 * np.abs(ends) + 0.05 * width).all()


def test_where_there_is_no_verdict_every_output_says_what_is_ruled_out_and_how_many_seeds_are_needed(written):
    comparison = study()
    saved = {each["name"]: each for each in json.loads(to_json(comparison.summary()))["standings"]}
    assert [each["verdict"] for each in saved.values()] == ["baseline", "better", "no verdict", "worse"]
    assert saved["good"]["ruled_out"] is None and saved["good"]["seeds_needed"] is None
    level = saved["level"]
    assert level["ruled_out"] == pytest.approx(max(-level["iqm_gain"]["low"], level["iqm_gain"]["high"]))
    assert level["area_ruled_out"] == pytest.approx(max(-level["area_gain"]["low"], level["area_gain"]["high"]))
    assert min(level["seeds_needed"], level["area_seeds_needed"]) > SEEDS
    expected = [level[name] for name in ("ruled_out", "seeds_needed", "area_ruled_out", "area_seeds_needed")]
    for read in (csv_cells, markdown_cells, latex_cells, html_cells):
        ((name, *cells),) = read(written, "undecided")
        assert name == "level" and list(map(float, cells)) == pytest.approx(expected, rel=0.005)
    assert standings_tables.undecided(comparison, "dqn").title in display(comparison)


def test_every_table_and_figure_marks_an_agent_of_which_only_some_runs_survived():
    comparison = study(failed=["good"], flows=True)
    for table in parts(comparison, Table).values():
        if table.key not in ("scales", "undecided"):
            labels = [row[0] for row in next(iter(table.sections.values()))]
            assert [label.split()[0] for label in labels if "failed" in label] == ["good"], table.key
    assert "| good (5 of 16 runs failed) |" in as_markdown(standings_tables.aggregates(comparison, "dqn"))
    figures = {key: figure for key, _, figure in parts(comparison, Picture).values() if not key.endswith("_2")}
    for key, figure in (figures | {host: Painter(comparison, host).overview() for host in ("dqn", "tabular")}).items():
        assert any(re.search(r"good\s+\(5 of \d+ runs failed", x.get_text()) for x in figure.findobj(Text)), key


def test_a_number_that_rests_on_the_baselines_survivors_is_marked():
    comparison = study(failed=["q"])
    for make in (standings_tables.verdicts, standings_tables.aggregates, host_tables.main_table, host_tables.cost):
        _, *contenders = next(iter(make(comparison, "dqn").sections.values()))
        assert all("baseline runs failed" in row[0] for row in contenders), make


@pytest.mark.parametrize("recorded", [True, False])
def test_a_report_removes_the_files_of_the_one_before_and_no_others(tmp_path, recorded):
    def files(folder):
        return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}

    def only(host):
        return study(
            flows=True, change=lambda variant: variant if (variant.host, variant.env) == (host, "near") else None
        )

    out = report(only("dqn"), out=tmp_path / "twice", progress=False).parent
    theirs = {"notes.txt", "tables/mine.csv", "figures/my_features_1.pdf"}
    if recorded:
        theirs.add("figures/dqn_features_7.pdf")
    else:
        (out / "files_written.txt").unlink(missing_ok=True)
    for name in theirs:
        (out / name).write_text("mine")
    report(only("tabular"), out=out, progress=False)
    fresh = report(only("tabular"), out=tmp_path / "once", progress=False).parent
    assert files(out) == files(fresh) | theirs


def test_a_task_that_only_dqn_balances_is_not_passed_off_as_the_flows():
    def balance(variant):
        options = {"gradient_share": "0.03"}
        tasks = {"main": {"options": options}, "extra": {"options": options if variant.name == "good" else {}}}
        return dataclasses.replace(variant, description={"main": "main", "tasks": tasks})

    table = host_tables.beside_the_flow(study(flows=True, change=balance), "dqn")
    assert "same tasks" not in table.title and "balanced" in table.note
    assert [row[0] for row in table.sections["near"]] == [
        *("q (baseline)", "good (not comparable: extra balanced in DQN only)", "level", "bad")
    ]


@pytest.mark.parametrize("against", ["", "absent"])
def test_agents_with_no_baseline_get_no_verdict_and_a_whole_report(tmp_path, against):
    comparison = study(change=lambda variant: dataclasses.replace(variant, against=against))
    for standing in comparison.standings.values():
        assert standing.verdict == standing.area_verdict == "no verdict: no baseline"
        assert np.isnan([*standing.iqm_gain, *standing.improvement]).all() and np.isfinite(standing.iqm).all()
    assert contents.findings(comparison) == [("No verdict: no baseline", list(SHIFTS))]
    assert "(baseline)" not in report(comparison, out=tmp_path, progress=False).read_text()


def test_a_contender_is_judged_on_the_envs_where_its_baseline_ran():
    comparison = study(change=lambda variant: None if (variant.name, variant.env) == ("q", "far") else variant)
    good = comparison.standings["good"]
    area = normalised("train_return")
    assert (good.area_verdict, good.compared_envs) == ("better", ["near"])
    assert good.area_gain.value == pytest.approx(area[1, 0].mean() - area[0, 0].mean())
    by_key = parts(comparison, Table)
    assert by_key["verdicts"].sections[""][1][0] == "good (compared on 1 of 2 envs)"
    assert {"intervals", "profiles", "returns", "similarity"} <= parts(comparison, Picture).keys()


def test_each_host_has_its_own_baseline_and_all_share_one_error_rate():
    comparison = study(flows=True, agents=("dqn", "pqn"))
    assert list(comparison.standings) == [f"{host}: {name}" for host in ("dqn", "pqn") for name in SHIFTS]
    on_dqn = comparison.standings["dqn: good"]
    on_pqn = comparison.standings["pqn: good"]
    assert (on_dqn.verdict, on_pqn.verdict, on_pqn.host, on_pqn.name) == ("better", "worse", "pqn", "good")
    gain = np.mean(VALUES["eval_return"][1, 0] - VALUES["eval_return"][0, 0])
    assert comparison.advantage("near", "good", "eval_return").value == pytest.approx(gain)
    assert comparison.advantage("near", "good", "eval_return", host="pqn").value == pytest.approx(-gain)
    alone = study().standings["good"]
    assert on_dqn.iqm_gain.value == alone.iqm_gain.value and on_dqn.iqm_gain.low < alone.iqm_gain.low
    assert {"verdicts_dqn", "verdicts_pqn", "both_hosts_pqn", "pqn", "tabular"} <= parts(comparison, Table).keys()


def test_a_report_speaks_only_of_the_hosts_that_ran():
    shown = parts(study(agents=["pqn"]), Table)
    assert {"verdicts", "pqn", "cost"} <= shown.keys() and "dqn" not in str(shown).lower()
    flow = study(flows=True, agents=())
    assert flow.standings == flow.scales == {} and list(parts(flow, Table)) == ["tabular"]


TIMES = [0, 10, 100]
TRANSFER = np.random.default_rng(1).uniform(0, 0.1, (2, len(SHIFTS), SEEDS, len(TIMES)))
TRANSFER += np.array([[0.2, 0.7, 0.4, 0.1], [0.2, 0.4, 0.7, 0.1]])[..., None, None]


def transfer_study(curve="goal_transfer"):
    """An agent and a flow with no returns. ``TRANSFER`` holds their ``[hosts, contenders, seeds, times]`` scores."""
    hosts = {host: dataclasses.replace(HOSTS[host], score="goal_transfer", curve=curve) for host in ("pqn", "tabular")}
    variants = []
    runs = []
    for host, of_host in zip(hosts, TRANSFER, strict=True):
        for name, of_contender in zip(SHIFTS, of_host, strict=True):
            flow = ("tabular", "maze", name) if host == "pqn" else None
            variant = Variant(host=host, env="maze", name=name, against="q", steps=100, scores=(0, 2), flow=flow)
            variants.append(variant)
            for seed, values in enumerate(of_contender):
                metrics = {"goal_transfer": values[-1], "untrained_goal_transfer": seed / 70, "rsbf_goal_transfer": 0.9}
                runs.append(
                    variant.run(SeedResult(seed=seed, metrics=metrics, curves={"goal_transfer": (TIMES, values)}))
                )
    return Comparison("transfer", hosts, variants, runs, [])


def test_standings_rank_the_hosts_score_and_the_area_under_its_curve():
    comparison = transfer_study()
    for host, scores in zip(comparison.hosts, TRANSFER / 2, strict=True):
        standings = comparison.standings_on(host).values()
        assert [each.iqm.value for each in standings] == pytest.approx(stats.trim_mean(scores[..., -1], 0.25, axis=1))
        assert [each.area.value for each in standings] == pytest.approx((scores @ [0.05, 0.5, 0.45]).mean(axis=1))
        assert [each.verdict for each in standings] == ["baseline", "better", "better", "worse"]
    shown = parts(comparison, Table)
    assert "goal transfer" in shown["verdicts_pqn"].title and "return" not in str(shown)
    words = [x.get_text() for picture in parts(comparison, Picture).values() for x in picture.figure.findobj(Text)]
    assert "return" not in str(words)


def test_with_no_curve_there_is_no_auc_and_no_verdict_in_training():
    comparison = transfer_study(curve=None)
    good = comparison.standings["pqn: good"]
    assert (good.verdict, good.area_verdict) == ("better", "no verdict: no curve") and np.isnan(good.area.value)
    assert not re.search(
        "AUC|in training",
        str([table.header for table in parts(comparison, Table).values()]),
    )
    assert comparison.advantage("maze", "good").value == pytest.approx(
        np.mean(TRANSFER[0, 1, :, -1] - TRANSFER[0, 0, :, -1])
    )


def test_reference_scores_are_rows_and_dotted_lines():
    comparison = transfer_study()
    rows = parts(comparison, Table)["pqn"].sections["maze"][-2:]
    assert {row[0]: row[1].value for row in rows} == pytest.approx({"untrained features": 0.05, "RSBFs": 0.9})
    (ax,) = parts(comparison, Picture)["learning_curves_pqn"].figure.axes
    assert [line.get_ydata()[0] for line in ax.lines if line.get_linestyle() == ":"] == pytest.approx([0.05, 0.9])


def test_the_flows_ranking_is_held_against_the_agents():
    comparison = transfer_study()
    expected = stats.spearmanr(*TRANSFER[..., -1].mean(axis=-1)).statistic
    assert parts(comparison, Table)["flow_agreement"].sections[""] == [["maze", 4, pytest.approx(expected)]]
    assert comparison.summary()["flow_agreement"][0]["spearman"] == pytest.approx(expected)
    tied = [1, 1, 2, 3], [4, 2, 2, 5]
    assert spearman(*tied) == pytest.approx(stats.spearmanr(*tied).statistic)
    assert study(flows=True).flow_agreement == []


HEADS = [10, 1, 100]
SHARES = [0.1, 0.5]
SWEPT = np.random.default_rng(2).normal(size=(len(HEADS), len(SHARES), 3))


def sweep_study(seeds=3):
    variants = [Variant(host="pqn", env="e", name="q", against="q", steps=100)]
    scores = [np.zeros(3)]
    for i, j in np.ndindex(SWEPT.shape[:2]):
        swept = {"heads": HEADS[i], "gradient_share": SHARES[j], "hidden": [8 * (j + 1)]}
        variants.append(dataclasses.replace(variants[0], name=f"=<idea> {i}{j}", contender="=<idea>", swept=swept))
        scores.append(SWEPT[i, j])
    runs = []
    for variant, values in zip(variants, scores, strict=True):
        for seed, value in enumerate(values[:seeds]):
            metrics = {"eval_return": value, "train_return": None, "gradient_share": 0.3, "idea/loss": 2.0}
            result = SeedResult(seed=seed, metrics=metrics, curves={"eval_return": ([50, 100], [value / 2, value])})
            runs.append(variant.run(result, warnings=["<no> gradient"] * 2 if variant.baseline and seed else None))
    return Comparison("sweep", {"pqn": HOSTS["pqn"]}, variants, runs, [])


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    return report(sweep_study(), out=tmp_path_factory.mktemp("sweep"), progress=False).parent


def csv_columns(path):
    with path.open(newline="") as file:
        return {name: values for name, *values in zip(*csv.reader(file), strict=True)}


def test_tidy_tables_have_the_swept_values_as_columns(swept):
    runs = csv_columns(swept / "tables/runs.csv")
    assert runs["contender"] == ["q"] * 3 + ["'=<idea>"] * 18
    assert runs["heads"] == [""] * 3 + list(np.repeat(HEADS, 6).astype(str))
    assert set(runs["swept_gradient_share"]) == {"", "0.1", "0.5"} and set(runs["gradient_share"]) == {"0.3"}
    assert set(runs["hidden"]) == {"", "[8]", "[16]"} and set(runs["idea/loss"]) == {"2.0"}
    curves = csv_columns(swept / "tables/curves.csv")
    assert curves["step"] == ["50", "100"] * 21 and curves["heads"][::2] == runs["heads"]
    np.testing.assert_allclose(np.array(curves["value"][6:], float), np.outer(SWEPT, [0.5, 1]).ravel())


def test_frames_hold_what_the_csv_files_do(swept):
    pytest.importorskip("pandas")
    comparison = sweep_study()
    assert list(comparison.frame()) == list(csv_columns(swept / "tables/runs.csv"))
    assert list(comparison.curves_frame()) == list(csv_columns(swept / "tables/curves.csv"))
    means = comparison.frame().groupby("heads")["eval_return"].mean()
    np.testing.assert_allclose(means[HEADS], SWEPT.mean(axis=(1, 2)))


def test_a_frame_without_pandas_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(UsageError, match=r"auxtasks\[pandas\]"):
        sweep_study().frame()


def test_the_score_is_drawn_against_each_swept_value():
    pictures = parts(sweep_study(), Picture)
    assert {"sweep_heads", "sweep_gradient_share", "sweep_hidden", "evaluation"} <= pictures.keys()
    (ax,) = pictures["sweep_heads"].figure.axes
    baseline, idea = ax.lines
    assert ax.get_xscale() == "log" and baseline.get_ydata()[0] == 0
    np.testing.assert_allclose(idea.get_xydata(), sorted(zip(HEADS, SWEPT.mean(axis=2).max(axis=1), strict=True)))
    assert "evaluation" not in parts(study(), Picture)


def test_figures_fit_a_paper(written, swept):
    paths = [*written.glob("figures/*.pdf"), *swept.glob("figures/*.pdf")]
    widths = {float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", path.read_bytes())[1]) / 72 for path in paths}
    assert widths == {3.25, 6.75}
    assert not any(b"/Type3" in path.read_bytes() for path in paths)
    assert matplotlib.rcParams["pdf.fonttype"] == matplotlib.rcParamsDefault["pdf.fonttype"]


def test_no_table_has_an_empty_column(swept, tmp_path):
    one_seed = report(sweep_study(seeds=1), out=tmp_path, progress=False).parent
    for path in [*swept.glob("tables/*.csv"), *one_seed.glob("tables/*.csv")]:
        assert [name for name, values in csv_columns(path).items() if not any(values)] == [], path


def test_a_variants_warnings_are_listed_once_as_text(swept):
    line = "WARNING: q on e (pqn), in 2 of 3 runs: <no> gradient"
    assert display(sweep_study()).count(line) == 1
    assert (swept / "report.html").read_text().count(html.escape(line)) == 1


def test_a_study_in_which_every_run_failed_still_fills_its_folder(tmp_path):
    whole = transfer_study()
    runs = [variant.run(SeedResult(seed=0, error=ValueError("no"))) for variant in whole.variants]
    save_results(dataclasses.replace(whole, runs=runs, out=tmp_path), progress=False)
    assert {"pqn.png", "tabular.png", "results.json", "results.csv"} <= {path.name for path in tmp_path.iterdir()}
    assert (tmp_path / "report/report.html").read_text().count("FAILED") == len(runs)
