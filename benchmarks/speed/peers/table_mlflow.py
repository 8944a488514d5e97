"""An MLflow model from code, since its flavours take no categories from JSON. With no signature it checks nothing."""

import mlflow
import table_predictors as predictors


class Model(mlflow.pyfunc.PythonModel):
    def load_context(self, context):
        self.chances = predictors.load()

    def predict(self, context, model_input, params=None):
        return predictors.answers(self.chances(predictors.typed(model_input)))


mlflow.models.set_model(Model())
