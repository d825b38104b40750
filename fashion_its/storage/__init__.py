"""Files on disks and in buckets, caches, locks and pretrained weights."""
