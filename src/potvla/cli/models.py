"""Opens the language model that the options select, and imports its client only then."""

from potvla.cli.options import LanguageOptions
from potvla.errors import PotvlaError
from potvla.language.model import LanguageModel

NEEDS_MODEL = "give --endpoint URL --model NAME, or --local-model NAME"


def open_model(options: LanguageOptions, advice: str = NEEDS_MODEL) -> LanguageModel | None:
    if bool(options.endpoint) != bool(options.model) or (options.endpoint and options.local_model):
        raise PotvlaError(f"there is no default endpoint or model: {advice}")
    if options.endpoint and options.model:
        from potvla.language.endpoint import Endpoint

        return Endpoint(options.endpoint, options.model, options.timeout, not options.text_only)
    if options.local_model:
        from potvla.language.local import LocalModel

        return LocalModel(options.local_model, not options.text_only)
    return None
