from emberlet.model.side_files import SideFile, read_json, read_text

__all__ = ["SideFile", "read_json", "read_text"]
