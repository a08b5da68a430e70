"""How much one request may ask for. docs/api.md lists these."""

CHOICES = 128
SEQUENCES = 1024  # prompts times choices, inputs to embed, or documents to rank
STOP_STRINGS = 64
STOP_LENGTH = 1024
TOP_LOGPROBS = 20
MESSAGES = 20_000
TOOLS = 1024
SCHEMA_BYTES = 2**20  # one schema, regex or grammar that is to be enforced
GRAMMAR_BYTES = 4 * 2**20  # all of a request's together
JSON_VALUES = 2**21  # in the fields that a route reads, token ids apart
IMAGES = 128  # that the model is shown
IMAGE_BYTES = 32 * 2**20  # one image's file
IMAGE_PIXELS = 2**26
IMAGE_SIDE = 2**16 - 1
REQUEST_PIXELS = 600_000_000  # all of its images, each before or after resizing, whichever is more
TEXT_LENGTH = 8 * 2**20  # to tokenise or count where no context bounds it
