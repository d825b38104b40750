"""Tables in, validated posts out."""

from fashion_its.posts.read import read_posts, source_files
from fashion_its.posts.schema import SCHEMA, Posts, TableOptions

__all__ = ["SCHEMA", "Posts", "TableOptions", "read_posts", "source_files"]
