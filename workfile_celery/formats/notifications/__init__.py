"""Notification workflows: JSON documents that send, delay, branch, digest and wait for events."""

from workfile_celery.formats.tree import ListNode, MapNode


def is_notification_workflow(root: MapNode) -> bool:
    """Either sign is enough, so that a document with a part missing is still judged by its own rules."""
    if "workfile" in root.members:
        return False
    steps = root.members.get("steps")
    return root.members.keys() >= {"key", "category"} or (
        isinstance(steps, ListNode)
        and any(isinstance(step, MapNode) and step.members.keys() >= {"id", "kind"} for step in steps.items)
    )
