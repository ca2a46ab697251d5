"""Reading the detections of any tool, and finding which images and classes they mean."""
