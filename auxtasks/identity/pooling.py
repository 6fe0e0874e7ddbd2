"""Compare two stored runs, to tell whether a report may pool them or hold one against the other."""

from auxtasks.identity.descriptions import Description, Identity, group_changes, settings_changes


def same_run(first: Description, second: Description) -> bool:
    """Whether two runs differ in nothing but their seeds."""
    first, second = (each | dict.fromkeys(("seed", "start")) for each in (first, second))
    if settings_changes(first, second):
        return False
    if "format1" in first and "format1" in second:
        return _sources(first) == _sources(second)
    if "format1" in first or "format1" in second:
        return _is_built_in_and_unchanged(first if "format1" in first else second)
    return not Identity.of(first).code_changes_since(second)


def same_problem(first: Description, second: Description) -> bool:
    """Whether two runs had the same env, with the same settings of it, and the same dataset if any."""
    if any(first.get(key) != second.get(key) for key in ("env", "env_details", "data")):
        return False
    if group_changes("agent", _env_settings(first), _env_settings(second)):
        return False
    envs = [Identity.of(each).fingerprints.get("env") for each in (first, second)]
    if envs[0] and envs[1]:
        return envs[0].change_since(envs[1]) is None
    return _sources(first)["env"] == _sources(second)["env"]


def is_baseline_of(candidate: Description, run: Description) -> bool:
    """Whether ``candidate`` is what ``run`` would be without its auxiliary tasks."""
    return same_run(candidate, _main_task_alone(run))


def _env_settings(description: Description) -> Description:
    names = description.get("env_settings", ())
    return description | {"agent": {name: description["agent"][name] for name in names}}


def _main_task_alone(description: Description) -> Description:
    main = description["main"]
    return description | {"tasks": {label: task for label, task in description["tasks"].items() if label == main}}


def _sources(description: Description) -> Description:
    """All that format 1 recorded of the user's own code."""
    original = description.get("format1", {})
    tasks = {label: task for label, task in original.get("tasks", {}).items() if label in description["tasks"]}
    encoder = original.get("encoder") or {}
    return {
        "tasks": tasks,
        "env": original.get("env_details", {}).get("code"),
        "encoder": (encoder.get("code"), encoder.get("settings")),
        "optimizer": original.get("optimizer"),
    }


def _is_built_in_and_unchanged(description: Description) -> bool:
    """A run of format 1 has no fingerprints, so we can vouch only for the parts that are ours."""
    from auxtasks.identity.format1_tasks import built_in_is_unchanged, problem_of

    sources = _sources(description)
    if sources["env"] or any(sources["encoder"]) or sources["optimizer"]:
        return False
    return all(
        not task["code"] and built_in_is_unchanged(task["name"], problem_of(description, label))
        for label, task in sources["tasks"].items()
    )
