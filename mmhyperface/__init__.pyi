from mmhyperface.apis import get_model as get_model, list_models as list_models

__version__: str
