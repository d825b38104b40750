"""Dates as spreadsheets and social networks spell them, to UTC.

A spelling is cut into its clock and its day. Few days are distinct, so each is tried against every
format; general date parsers take a minute for a million rows, and guess where they should ask.
"""

import datetime

import polars as pl

from fashion_its.errors import InputError
from fashion_its.posts.checks import refuse_rows
from fashion_its.posts.text import unless_missing

# Only names with one meaning: CST, IST and BST have several.
ZONE_HOURS = {
    **{"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9, "kst": 9},
    **{"est": -5, "edt": -4, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
}
_CLOCK = (
    r"(?:^|[ t_,])(?<hour>[01]?[0-9]|2[0-3]):(?<minute>[0-5][0-9])"
    r"(?::(?<second>[0-5][0-9](?:\.[0-9]+)?))? ?(?:(?<half>[ap])\.?m\.?)?"
    rf"[ _]?(?<zone>{'|'.join(ZONE_HOURS)})?"
    r" ?(?:(?<sign>[+-])(?<zone_hours>[01]?[0-9]):?(?<zone_minutes>[0-5][0-9])?)?"
    r"(?: \([a-z ]+\)| utc)?(?:[ ,]|$)"
)
_FILLER = r"\b(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?|at|of)\b|[年月日]"
_DAY_FORMATS = ["%Y/%m/%d", "%Y/%B/%d", "%d/%B/%Y", "%B/%d/%Y", "%d/%B/%y", "%B/%d/%y"]
_DAY_AND_MONTH = r"^([0-9]{1,2})/([0-9]{1,2})/(?:[0-9]{2}|[0-9]{4})$"
_SPREADSHEET_EPOCH_DAYS = 25_569


def parse_times(cells: pl.DataFrame, date_order: str) -> pl.Series:
    """Each row's time, from its `time`, its `date`, or the two together."""
    time, date = unless_missing(pl.col("time")), unless_missing(pl.col("date"))
    only_clock = time.str.contains(r"^[0-9]{1,2}:[0-9]{2}")
    day_of_date = date.str.strip_suffix(" 00:00:00")  # As a workbook gives a date.
    cells = cells.select(
        "file",
        "row",
        time=pl.when(only_clock & date.is_not_null())
        .then(day_of_date + " " + time)
        .otherwise(pl.coalesce(time, date)),
    )
    spellings = cells.drop_nulls("time").unique("time", keep="first", maintain_order=True)
    if spellings.is_empty():
        return cells["time"].cast(pl.Datetime("us"))
    is_number = spellings["time"].str.contains(r"^-?[0-9]+(?:[.,][0-9]+)?(?:[eE]\+?[0-9]+)?$")
    numbers, words = spellings.filter(is_number), spellings.filter(~is_number)
    parsed = pl.concat(
        [
            numbers.select("time", utc=_from_numbers(numbers["time"])),
            words.select("time", utc=from_words(words, date_order)),
        ]
    )
    cells = cells.join(parsed, on="time", how="left", maintain_order="left")
    refuse_rows(
        cells,
        pl.col("time").is_not_null() & pl.col("utc").is_null(),
        "cannot read the time {time}"
        + (f" with --config.table.date_order={date_order}" if date_order else "")
        + ". Write it like 2024-01-31 or 2024-01-31 18:30:00+01:00, or ignore the column with "
        "--config.table.columns=time=",
    )
    return cells["utc"].alias("time")


def _from_numbers(text: pl.Series) -> pl.Series:
    """Digits of a date, spreadsheet days or Unix time. Mere ranks (1, 2, 3) keep their order."""
    for digits, padding in ((0, "0101000000"), (4, "000000"), (10, "")):
        if text.str.contains(f"^(?:19|20)[0-9]{{{digits + 2}}}$").all():
            return (text + padding).str.to_datetime("%Y%m%d%H%M%S", time_unit="us", strict=False)
    if text.str.contains("^[0-3][0-9][0-3][0-9](?:19|20)[0-9]{2}$").all():
        # Dates like 31012024, which would be taken for seconds and put in the wrong order.
        return text.clear(len(text)).cast(pl.Datetime("us"))
    numbers = text.str.replace(",", ".").cast(pl.Float64)
    number = pl.lit(numbers)
    if (numbers.abs() < 1e5).all():
        microseconds = ((number - _SPREADSHEET_EPOCH_DAYS) * 86_400).round() * 1e6
    else:
        microseconds = pl.coalesce(
            pl.when(number.abs() < 1e11 * per_second).then(number * (1e6 / per_second))
            for per_second in (1, 1e3, 1e6, 1e9)
        )
    time = microseconds.round().cast(pl.Int64).cast(pl.Datetime("us"))
    return pl.select(pl.when(time > datetime.datetime(1, 1, 2)).then(time)).to_series()


def from_words(spellings: pl.DataFrame, date_order: str) -> pl.Series:
    text = (
        spellings["time"]
        .str.normalize("NFKC")
        .str.to_lowercase()
        .str.replace_all(r"\s{2,}", " ")
        .str.replace(r"[ _]([0-9]{2})[-.]([0-9]{2})[-.]([0-9]{2})([ _]utc)?$", " $1:$2:$3")
    )
    days = spellings.with_columns(day=text.str.replace(_CLOCK, " "))
    distinct = days.unique("day", keep="first", maintain_order=True)
    midnights = distinct.select("day", midnight=_parse_days(distinct, date_order))
    midnight = days.join(midnights, on="day", maintain_order="left")["midnight"]
    clocks = text.str.extract_groups(_CLOCK).struct.unnest()
    return clocks.select(midnight + _after_utc_midnight()).to_series()


def _after_utc_midnight() -> pl.Expr:
    hour, minute, second, zone_hours, zone_minutes = (
        pl.col(name).cast(pl.Float64).fill_null(0)
        for name in ("hour", "minute", "second", "zone_hours", "zone_minutes")
    )
    half = pl.col("half")
    hour = (
        pl.when(half.is_null() | (hour > 12)).then(hour).otherwise(hour % 12 + (half == "p") * 12)
    )
    named = pl.col("zone").replace_strict(ZONE_HOURS, default=0) * 60
    sign = pl.col("sign").replace_strict({"+": 1, "-": -1}, default=None)
    offset = pl.coalesce(sign * (zone_hours * 60 + zone_minutes), named)
    seconds = (hour * 60 + minute - offset) * 60 + second
    return pl.duration(microseconds=(seconds * 1e6).round().cast(pl.Int64))


def _parse_days(days: pl.DataFrame, date_order: str) -> pl.Series:
    days = days.with_columns(
        pl.col("day")
        .str.replace_all(_FILLER, " ")
        .str.replace(r"([0-9])(?:st|nd|rd|th)\b", "$1")
        .str.replace(r"\bsept\b", "sep")
        .str.extract_all(r"\p{L}+|[0-9]+")
        .list.join("/")
    )
    order = {"dmy": "%d/%m", "mdy": "%m/%d"}[date_order or _infer_order(days)]
    tries = (
        pl.col("day").str.to_datetime(form, time_unit="us", strict=False)
        for form in [*_DAY_FORMATS, f"{order}/%Y", f"{order}/%y"]
    )
    # %Y would take the 17 of 26/04/17 for the year 17.
    plausible = (pl.when(day.dt.year().is_between(1000, 9998)).then(day) for day in tries)
    return days.select(pl.coalesce(plausible)).to_series()


def _infer_order(days: pl.DataFrame) -> str:
    first, second = (pl.col("day").str.extract(_DAY_AND_MONTH, n).cast(pl.Int8) for n in (1, 2))
    day_first, month_first = days.filter(first > 12), days.filter(second > 12)
    if day_first.height and month_first.height:
        one, other = day_first.row(0, named=True), month_first.row(0, named=True)
        raise InputError(
            f"{one['file']}: row {one['row']} has the day first ({one['time']}), but row "
            f"{other['row']} has the month first ({other['time']}). Write all dates alike."
        )
    if month_first.height:
        return "mdy"
    if not day_first.height:
        refuse_rows(
            days.filter(first != second).head(1),
            pl.lit(True),
            "cannot tell the day from the month in {time}. Set --config.table.date_order=dmy "
            "(day first) or mdy (month first).",
        )
    return "dmy"
