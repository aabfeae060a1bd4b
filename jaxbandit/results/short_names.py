"""Short headings for environments that the user did not name."""

import xarray as xr

from jaxbandit.core.describe import label

_LONGEST = 28  # letters of a label that serves as it is


def short_env_names(result: xr.Dataset) -> list[str]:
    """Return each one's class, with the first parameters that tell it from its like."""
    labels = list(map(str, result.env.values))
    columns = {
        name.removeprefix("env_"): [x if isinstance(x, str) else label(x) for x in values.tolist()]
        for name in map(str, result.coords)
        if name.startswith("env_") and (values := result[name].values).shape == (len(labels),)
    }
    classes = columns.pop("class", [""] * len(labels))
    unnamed = [i for i, x in enumerate(labels) if x.startswith(f"{classes[i]}(")]
    if all(len(labels[i]) <= _LONGEST for i in unnamed):
        return labels
    names = list(labels)
    for i in unnamed:
        kin = [j for j in unnamed if classes[j] == classes[i]]
        alike, shown = set(kin) - {i}, []
        for path in sorted(columns, key=lambda path: (not path.endswith("class"), path != "arms")):
            own, field = columns[path][i], path.removeprefix("means_")
            is_given = path.endswith(("class", "arms")) or f"{field}=" in " ".join(labels)
            if is_given and (differing := {j for j in alike if columns[path][j] != own}):
                alike -= differing
                shown += [own if path.endswith("class") else f"{field}={own}"] * (
                    own not in ("", "nan")
                )
        names[i] = ", ".join([classes[i], *shown])
        if len(names[i]) > 2 * _LONGEST or "<" in names[i]:
            names[i] = classes[i]
    return [
        f"{x} {names[:i].count(x) + 1}" if names.count(x) > 1 else x for i, x in enumerate(names)
    ]
