"""Images and audio in messages, from what a caller gives to what a projector takes."""
