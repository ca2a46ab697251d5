"""Checking the plug-ins that parameters name, before any long work."""

from pathlib import Path

from ...cache.code import code_of
from ...pipeline.plugins import default_options, is_plugin, load_plugin, make_importable
from ..params import PLUGIN_KEYS, Params, options_key


def checked_plugins(params: Params, folders: tuple[Path, ...]) -> Params:
    """Import each plug-in, and try its options. Returns `params` with its defaults among them."""
    for key, seam in PLUGIN_KEYS.items():
        if is_plugin(name := params.get(key)):
            code, options = code_of(name, folders=folders), params.get(options_key(key))
            make_importable(folders)
            code.verify()
            load_plugin(name, options, seam)
            params = params.changed({options_key(key): default_options(name, seam) | options})
    return params
