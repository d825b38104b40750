import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fashion_its import InputError
from fashion_its.features import caption_ngrams, ngrams, word_vectors
from fashion_its.features.hashtags import segment
from fashion_its.features.sentences import sentence_vectors
from fashion_its.features.words import number_words


def table_of(*titles, hashtags=()):
    schema = {"title": pl.String, "hashtags": pl.List(pl.String)}
    return pl.DataFrame({"title": titles, "hashtags": [list(hashtags)] * len(titles)}, schema)


@pytest.mark.parametrize(
    ("tag", "words"),
    [("streetstyle", "street style"), ("littleblackdress", "little black dress"), ("ootd", "ootd")],
)
def test_hashtags_are_segmented(tag, words):
    assert segment(tag) == words.split()


def test_no_word_script_or_emoji_is_lost():
    lists, vocabulary = number_words(
        table_of("Café 東京 👗 " + "long " * 900, hashtags=["MyBlueScarf"])
    )
    assert vocabulary.gather(lists["hashtags"].ids).to_list() == ["my", "blue", "scarf"]
    assert (
        vocabulary.gather(lists["title"].ids).to_list()
        == ["café", "東", "京", "👗"] + ["long"] * 900
    )


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.text(max_size=30), min_size=1, max_size=4))
def test_any_text_is_marked_as_it_would_be_alone(titles):
    assert all("".join(segment(title)) == title for title in titles)
    ((_, together),) = caption_ngrams.of_posts(table_of(*titles))
    ((_, alone),) = caption_ngrams.of_posts(table_of(titles[-1]))
    np.testing.assert_array_equal(together.ids[together.rows == len(titles) - 1], alone.ids)


def test_sketches_keep_the_overlap_of_marks():
    ((_, grams),) = caption_ngrams.of_posts(
        table_of("Sunday brunch with friends!", "Monday lunch with Fred?")
    )
    shared = len(grams.ids) - len(ngrams.distinct(grams.ids))
    one, other = caption_ngrams.sketch(grams, 2)
    assert shared > 40
    assert one @ other == pytest.approx(shared, rel=0.15)


@pytest.mark.parametrize(
    "text",
    [
        "red 1 0\nhat 0 2\n",
        "\ufeff2 2\r\nRed 1 0 \r\nred 5 5\r\n\r\nhat 0 2",
        "red\t1\t0\nhat\t0\t2",
    ],
)
def test_glove_files_as_they_are_saved(tmp_path, text):
    (tmp_path / "words.txt").write_bytes(text.encode())
    source = word_vectors.open_source(word_vectors.resolve(str(tmp_path / "words.txt")))
    table = word_vectors.word_table(pl.Series(["hat", "red", "👗"]), source).astype(float)
    np.testing.assert_allclose(table[:2], [[0, 2**0.5], [2**0.5, 0]], atol=0.01)
    assert table[2].any()


def test_a_damaged_glove_line_is_named(tmp_path):
    (tmp_path / "words.txt").write_text("red 1 0\nhat 0 x\n")
    with pytest.raises(InputError, match="words.txt, line 2"):
        word_vectors.resolve(str(tmp_path / "words.txt"))


def test_sentences_know_meaning_and_read_to_the_end(minilm):
    filler = "a walk in the park " * 200
    texts = ["a red dress", "a scarlet gown", "tax law", "", filler, filler + "pizza " * 100]
    vectors = sentence_vectors(texts, minilm)
    assert vectors[0] @ vectors[1] > 0.5 > 0.2 > vectors[0] @ vectors[2]
    assert not vectors[3].any()
    assert vectors[4] @ vectors[5] < 0.995
    np.testing.assert_allclose(sentence_vectors(texts[:1], minilm)[0], vectors[0], atol=5e-3)


def test_words_that_a_hub_model_cannot_spell_still_differ(minilm):
    words = pl.Series(["dress", "dresses", "👗", "👠"])
    table = word_vectors.word_table(words, word_vectors.open_source(minilm)).astype(float)
    cosines = table @ table.T / table.shape[1]
    assert cosines[0, 1] > 0.5 > 0.2 > abs(cosines[2, 3])
