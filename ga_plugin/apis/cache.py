"""Show or clear the cache of frozen features, tiles and extracted images."""

from ga_plugin.utils.cache_store import clear_cache, scan_files
from ga_plugin.utils.files import get_cache_root


def report_cache(clear: bool) -> str:
    """Return the cache's path and size. With `clear`, first delete the files that this package wrote there."""
    root = get_cache_root()
    sizes = clear_cache(root) if clear else [status.st_size for _, status in scan_files(root)]
    summary = f'{sum(sizes) / 1e9:.2f} GB in {len(sizes):,} files'
    return f'Removed {summary} from {root}' if clear else f'{root} holds {summary}.'
