"""Fills the roles that a table's usual names leave open, from its other columns."""

import re

import polars as pl

from fashion_its.errors import InputError
from fashion_its.posts.cells import VIDEO_NAME, Cells
from fashion_its.posts.checks import say
from fashion_its.posts.columns import CONTENT, TEXT, Columns, listed
from fashion_its.posts.likely_roles import KNOWN_NAMES, UNIX_TIME, bare_name
from fashion_its.posts.photo_paths import WEB
from fashion_its.posts.text import trimmed

Field = list[str]  # the columns that hold one field: `title` and `media.title`; `img1` and `img2`
Roles = dict[str, Field]


def infer_roles(
    cells: Cells, raw: pl.DataFrame, likely: dict[str, str], columns: Columns, need_owner: bool
) -> Cells:
    """`raw` holds each column that is `likely` to play a role as `:name`, and the usual ones."""
    usual = cells.origins
    # An empty column under a usual name must not hide the dates or photos beside it.
    is_taken = {"time": cells.has_any("time", "date"), "image": cells.has_any("image")}
    offers = {
        role: _fields([name for name in likely if likely[name] == role], role)
        for role in KNOWN_NAMES
        if role in likely.values() and not is_taken.get(role, role in usual)
    }
    first = {role: fields[0] for role, fields in offers.items()}
    owner = usual.get("owner") or first.get("owner")
    found = {} if columns.is_deliberate(usual) else _text_roles(raw, first, usual, owner)
    if "time" in offers:
        found |= _the_only(raw, "time", offers["time"], matters=bool(owner) or need_owner)
    elif UNIX_TIME in likely.values() and not is_taken["time"] and columns.may_infer("time"):
        names = listed(name for name in likely if likely[name] == UNIX_TIME)
        say(
            f"{raw['file'][0]}: {names} may hold Unix times, and is not used. If it dates the "
            "posts, set --config.table.columns=time=NAME."
        )
    if "image" in offers:
        found |= _the_only(raw, "image", offers["image"], matters=columns.has_photo_folder)
    # A table that needs none of the above keeps the ids and the order that it has always had.
    is_bare = columns.takes_ids and not usual.keys() & {*CONTENT, "post_id"}
    if found or is_bare or (need_owner and "owner" not in usual):
        found |= {role: first[role] for role in ("owner", "parent") if role in first}
        ids = offers.get("post_id", [])
        if not is_bare or found.keys() & CONTENT:
            ids = [field for field in ids if _is_id(raw, field, usual | found)]
        found |= {"post_id": ids[0]} if ids else {}
    table = cells.table.with_columns(**{role: merged(raw, role, found[role]) for role in found})
    return Cells(table, usual | found, inferred=frozenset(found))


def merged(raw: pl.DataFrame, role: str, field: Field) -> pl.Series:
    """The field's first value in each row or, of hashtags, all."""
    cells = [trimmed(pl.col(f":{name}")) for name in field]
    if role == "image":
        cells = [pl.when(~cell.str.contains(f"{VIDEO_NAME}$")).then(cell) for cell in cells]
    joined = pl.concat_str(cells, separator=" ", ignore_nulls=True)
    return raw.select(joined if role == "hashtags" else pl.coalesce(cells)).to_series()


def _fields(names: list[str], role: str) -> list[Field]:
    """The fields with known names, the likeliest first; failing those, all."""
    fields: dict[str, Field] = {}
    for name in sorted(names, key=lambda name: name.count(".")):
        parent = name.rpartition(".")[0]
        if role in TEXT or not parent or parent not in names:  # `cover` has read `cover.url`.
            fields.setdefault(bare_name(name), []).append(name)
    known = [fields[name] for name in KNOWN_NAMES[role] if name in fields]
    return known or list(fields.values())


def _text_roles(raw: pl.DataFrame, first: Roles, usual: Roles, owner: Field | None) -> Roles:
    found = {role: first[role] for role in TEXT if role in first}
    if usual.keys() & set(TEXT):  # Then a title inside an object is something else's.
        found = {role: field for role, field in found.items() if "." not in field[0]}
    if owner and "title" in found and bare_name(found["title"][0]) == "name":
        # A name that never varies within an owner is the owner's, unless each shop has one row.
        pairs = raw.select(a=merged(raw, "owner", owner), b=merged(raw, "title", found["title"]))
        is_shop = re.search("brand|vendor|manuf|store|shop|sell", bare_name(owner[0]))
        owners = pairs["a"].n_unique()
        if pairs.n_unique() == owners and not (is_shop and owners == raw.height):
            del found["title"]
    return found


def _the_only(raw: pl.DataFrame, role: str, fields: list[Field], matters: bool) -> Roles:
    """Takes dates or photos that are alone or have a known name. Among others, the user chooses."""
    values = [merged(raw, role, field).drop_nulls() for field in fields]
    # A date that few posts have, such as that of an edit, would put those posts last.
    is_usable = role == "image" or any(2 * len(filled) >= raw.height for filled in values)
    if bare_name(fields[0][0]) in KNOWN_NAMES[role] or (len(fields) == 1 and is_usable):
        return {role: fields[0]}
    problem = (
        f"{raw['file'][0]} has {'dates' if role == 'time' else 'photos'} in "
        f"{listed(field[0] or '(no name)' for field in fields)}. Choose the posts' {role} with "
        f"--config.table.columns={role}=NAME, or use none with --config.table.columns={role}="
    )
    are_local = role == "image" and not all(filled.str.contains(WEB).all() for filled in values)
    if is_usable and (matters or are_local):
        raise InputError(problem)
    say(problem)
    return {}


def _is_id(raw: pl.DataFrame, field: Field, roles: Roles) -> bool:
    """Whether only rows that continue one another share a value."""
    text = roles.get("title") or roles.get("caption")
    rows = raw.select(id=merged(raw, "id", field), text=merged(raw, "", text) if text else "row")
    runs = rows.drop_nulls().filter(pl.struct(pl.all()).rle_id().is_first_distinct())
    return bool(runs["id"].is_unique().all())
