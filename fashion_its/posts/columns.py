"""Which of a table's columns plays which role."""

import functools
import unicodedata
from collections.abc import Iterable, Sequence

from fashion_its.errors import InputError
from fashion_its.posts.checks import quoted, say
from fashion_its.posts.schema import Needs

# Each role's other names, the likeliest first. Case, spaces and punctuation do not count.
ALIASES = {
    "owner": "user username owner_username screen_name account author user_id owner_id "
    "brand brand_username brand_name",
    "post_id": "post_code shortcode item_id product_id id sku",
    "time": "timestamp datetime date_posted posted_at created_at created_time taken_at "
    "published_at publish_time date_utc",
    "date": "",
    "title": "product_name",
    "hashtags": "hashtag tags",
    "caption": "text full_text message description",
    "image": "photo image_path photo_path image_file picture img image_url photo_url",
    "image_features": "",
    "text_features": "",
    "vertical": "",
    "split": "",
    "fans": "n_fans followers",
}
TEXT = ("title", "hashtags", "caption")
VECTORS = {"image_features": "feature_row", "text_features": "text_row"}  # and their rows
CONTENT = (*TEXT, "image", *VECTORS)
HEADER_SEARCH_ROWS = 100


@functools.lru_cache(4096)
def name_key(name: object) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", str(name)).casefold()))


def listed(names: Iterable[str]) -> str:
    shown = [quoted(name) for name in names if name]
    return ", ".join(shown[:30] + ["..."] * (len(shown) > 30)) or "none"


class Columns:
    """The usual column names, overridden by `--config.table.columns`."""

    def __init__(
        self,
        mapping: str = "",
        needs_one_of: Sequence[str] = CONTENT,
        photos: str = "",
        needs: Needs = Needs.CONTENT,
        other_columns: bool = False,
    ) -> None:
        self.keeps_others = not needs.owner or (other_columns and needs != Needs.OWNER_AND_ID)
        self.has_photo_folder = bool(photos)
        self._needs_one_of, self._needs = needs_one_of, needs
        self._mapped: dict[str, str] = {}
        for pair in filter(str.strip, mapping.split(",")):
            role, equals, name = (part.strip() for part in pair.partition("="))
            if not equals or role.lower() not in ALIASES:
                raise InputError(
                    f"--config.table.columns has {quoted(pair)}. Write our name first, as in "
                    f"owner=author,title=body. Our names are {', '.join(ALIASES)}."
                )
            self._mapped[role.lower()] = name
        if needs == Needs.OWNER_AND_ID:
            self._mapped |= dict.fromkeys(CONTENT, "")
        if "time" in self._mapped:
            self._mapped.setdefault("date", "")
        self.ignores_owner = self._mapped.get("owner") == ""
        self._mapped_keys = {name_key(name) for name in self._mapped.values() if name}
        # A mapped role keeps its own name, so that one setting serves a history and a catalogue.
        self._roles = {
            name_key(name): role
            for role, aliases in ALIASES.items()
            if self._mapped.get(role) != ""
            for name in [role, *([] if role in self._mapped else aliases.split())]
        }
        for role, name in self._mapped.items():
            if name:  # It goes first, and takes the name from any role that had it.
                self._roles = {name_key(name): role} | self._roles | {name_key(name): role}

    def role(self, name: object, nested: bool = False) -> str | None:
        """A field inside an object has a role only if it is mapped: `shop.id` is no post's id."""
        key = name_key(name)
        return None if nested and key not in self._mapped_keys else self._roles.get(key)

    def may_infer(self, role: str) -> bool:
        is_set = role in self._mapped or (role == "time" and "date" in self._mapped)
        return self._needs_one_of == CONTENT and not is_set

    def is_deliberate(self, chosen: dict[str, list[str]]) -> bool:
        """Whether the table or the mapping was written for this reader, and names all its text."""
        own_names = any(
            name_key(chosen.get(r, [""])[0]) == name_key(r) for r in ("owner", "post_id")
        )
        maps_text = self._mapped.get("title") or self._mapped.get("caption")
        return bool((own_names or maps_text) and chosen.keys() & CONTENT)

    @property
    def takes_ids(self) -> bool:
        return self._needs in (Needs.OWNER_AND_ID, Needs.OWNER_AND_EITHER, Needs.ID)

    def count_roles(self, names: Iterable[object]) -> int:
        return len({self.role(name) for name in names if name} - {None})

    def find_header(self, rows: Sequence[Sequence[str | None]]) -> int:
        """The header's index. Titles may stand above it, and posts below may use its words."""
        likeness, widest = [], 0
        for index, row in enumerate(rows):
            roles, width = self.count_roles(row), sum(map(bool, row))
            if roles > 1 and any(self.role(name) in self._needs_one_of for name in row):
                return index
            likeness.append((width > widest, roles, width > 1))
            widest = max(widest, width)
        return likeness.index(max(likeness))

    def refuse_repeats(self, file: str, header: Sequence[str]) -> None:
        keys = [name_key(name) for name in header if self.role(name)]
        for key in keys:
            if keys.count(key) > 1:
                raise InputError(f"{file} has two columns named {quoted(key)}. Rename one.")

    def choose(self, file: str, names: Sequence[str]) -> dict[str, list[str]]:
        """Role -> the spellings of its column (JSON records may each have their own)."""
        chosen: dict[str, list[str]] = {}
        keys = {name: name_key(name) for name in names}
        for key, role in self._roles.items():
            spellings = [name for name in keys if keys[name] == key]
            if spellings and role in chosen:
                self._settle(file, role, chosen[role][0], spellings[0])
            elif spellings:
                chosen[role] = spellings
        for role, name in self._mapped.items():  # Two roles may be mapped to one column.
            if spellings := [other for other in keys if keys[other] == name_key(name)]:
                chosen.setdefault(role, spellings)
        return chosen

    def require(
        self, file: str, chosen: dict[str, list[str]], names: Sequence[str], need_owner: bool
    ) -> None:
        """Refuses a table that lacks an owner, any content, or a column that was mapped."""
        found = f"Its columns are: {listed(names)}."
        if need_owner and "owner" not in chosen:
            raise InputError(
                f"{file} has no owner column. {found} Add one, or name it with "
                "--config.table.columns=owner=NAME. If all the posts are one owner's, set "
                "--config.table.columns=owner="
            )
        wanted = {
            Needs.OWNER_AND_ID: ("post_id",),
            Needs.ID: ("post_id",),
            Needs.OWNER_AND_EITHER: (*self._needs_one_of, "post_id"),
        }.get(self._needs, self._needs_one_of)
        if wanted and not chosen.keys() & wanted:
            has_ids = self._needs == Needs.OWNER_AND_CONTENT and "post_id" in chosen
            raise InputError(
                f"{file} has no {' or '.join(wanted)} column. {found} Add one, or name it, as in "
                f"--config.table.columns={wanted[0]}=NAME."
                + " If another table describes these ids, give that as --items."
                * has_ids
            )
        for role, name in self._mapped.items():
            is_needed = bool(chosen.keys() & CONTENT) if role in CONTENT else need_owner
            if name and role not in chosen and is_needed:
                raise InputError(
                    f"{file} has no column {quoted(name)}, which --config.table.columns names "
                    f"as its {role}. {found}"
                )

    def _settle(self, file: str, role: str, preferred: str, other: str) -> None:
        """Says so when two columns could play one role, and refuses a real toss-up."""
        if name_key(preferred) in (name_key(role), name_key(self._mapped.get(role, ""))):
            return
        fix = f"--config.table.columns={role}=NAME"
        if name_key(other).startswith("brand") and not name_key(preferred).startswith("brand"):
            raise InputError(
                f"{file}: either {preferred!r} or {other!r} could be the owner. Choose with {fix}."
            )
        say(f"{file}: the {role} is {preferred!r}, not {other!r}; {fix} chooses.")
