"""Tables in, validated posts out."""

from fashion_its.posts.read import read_posts, source_files
from fashion_its.posts.schema import INTERACTIONS, SCHEMA, Needs, Posts, TableOptions

__all__ = ["INTERACTIONS", "SCHEMA", "Needs", "Posts", "TableOptions", "read_posts", "source_files"]
