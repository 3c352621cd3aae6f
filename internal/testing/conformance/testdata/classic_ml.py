"""Write cases for `ebb check` into a folder, with the outputs that ONNX Runtime gives: classic_ml.py FOLDER.

Some are real exports from scikit-learn, XGBoost and LightGBM. The rest are single nodes, for the
attributes and conventions that those exporters do not use.
"""

import itertools
import sys
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import onnx
import onnxmltools
import onnxruntime
import xgboost
from onnx import helper, numpy_helper
from onnxmltools.convert.common.data_types import FloatTensorType as BoosterInput
from skl2onnx import to_onnx
from skl2onnx.common import data_types as types
from sklearn import compose, ensemble, feature_extraction, impute, linear_model, naive_bayes, neighbors, neural_network, svm, tree
from sklearn import preprocessing as pre
from sklearn.pipeline import make_pipeline

warnings.simplefilter("ignore")
rng = np.random.default_rng(1)


def encode(value, name):
    if isinstance(value, dict):
        keys = sorted(value)
        items = [np.array(value[k], object if isinstance(value[k], str) else np.float32) for k in keys]
        key_type = onnx.TensorProto.STRING if isinstance(keys[0], str) else onnx.TensorProto.INT64
        keys = [k.encode() if isinstance(k, str) else k for k in keys]
        return helper.make_map(name, key_type, keys, numpy_helper.from_list(items))
    if isinstance(value, list):
        return helper.make_sequence(name, onnx.SequenceProto.MAP, [encode(item, "") for item in value])
    return numpy_helper.from_array(value, name)


def save(name, model, *inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    folder = Path(sys.argv[1], name)
    one_row = [x[:1] if isinstance(x, np.ndarray) and x.ndim == 2 else x for x in inputs]
    for number, values in enumerate([inputs, one_row]):
        data = folder / f"test_data_set_{number}"
        data.mkdir(parents=True)
        outputs = session.run(None, {p.name: x for p, x in zip(model.graph.input, values)})
        for kind, ports, tensors in ("input", model.graph.input, values), ("output", model.graph.output, outputs):
            for i, (port, x) in enumerate(zip(ports, tensors)):
                (data / f"{kind}_{i}.pb").write_bytes(encode(x, port.name).SerializeToString())
    onnx.save(model, folder / "model.onnx")


def exports():
    x = rng.normal(size=(400, 6)).astype(np.float32)
    x[:, 5] = rng.integers(0, 9, 400)
    y = x[:, 0] * x[:, 1] + x[:, 2] + np.isin(x[:, 5], [1, 4, 7]) * 2
    holes = np.where(rng.random(x.shape) < 0.1, np.nan, x)
    labels = {"two": np.where(y > 0.5, 7, 3), "three": np.digitize(y, [0, 1.5]), "words": np.array(["low", "mid", "high"])[np.digitize(y, [0, 1.5])]}

    def export(name, estimator, x, y):
        save(name, to_onnx(estimator.fit(x[:300], y[:300]), x[:1], target_opset={"": 18, "ai.onnx.ml": 3}), x[300:])

    for estimator, (kind, classes) in itertools.product([
        linear_model.LogisticRegression(), svm.LinearSVC(), svm.SVC(kernel="poly"), svm.NuSVC(nu=0.3, probability=True, random_state=0),
        tree.DecisionTreeClassifier(), ensemble.RandomForestClassifier(10, random_state=0), ensemble.GradientBoostingClassifier(n_estimators=8),
        ensemble.AdaBoostClassifier(n_estimators=4), naive_bayes.GaussianNB(), neighbors.KNeighborsClassifier(), neural_network.MLPClassifier(8, max_iter=20),
    ], labels.items()):
        export(f"{type(estimator).__name__}_{kind}", estimator, x, classes)
    for estimator in linear_model.Ridge(), svm.SVR(kernel="sigmoid"), svm.OneClassSVM(), ensemble.ExtraTreesRegressor(6), ensemble.IsolationForest(n_estimators=3):
        export(type(estimator).__name__, estimator, x, y)
    export("two_targets", ensemble.RandomForestRegressor(5), x, np.c_[y, -2 * y])
    doubles = to_onnx(ensemble.GradientBoostingRegressor(n_estimators=5).fit(x, y), x[:1].astype(np.float64))
    doubles.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT  # as ONNX defines it, or ONNX Runtime refuses the file
    save("doubles", doubles, x.astype(np.float64))
    export("integers", ensemble.RandomForestClassifier(5), (x * 10).astype(np.int64), labels["three"])
    export("forest_with_missing_values", ensemble.RandomForestRegressor(5), holes, y)
    export("pipeline", make_pipeline(impute.SimpleImputer(), pre.StandardScaler(), pre.Normalizer(), linear_model.LogisticRegression()), holes, labels["words"])
    columns = compose.make_column_transformer((pre.RobustScaler(), [0, 2]), (pre.Binarizer(), [1]), (pre.KBinsDiscretizer(3, encode="onehot-dense"), [3]))
    export("columns", make_pipeline(columns, linear_model.LogisticRegression()), x, labels["two"])
    words = np.array(["a", "bb", "é", "d"], object)[rng.integers(0, 4, (400, 2))]
    export("ordinal", make_pipeline(pre.OrdinalEncoder(), tree.DecisionTreeRegressor()), words, y)
    words[-1] = "unseen"
    export("one_hot", make_pipeline(pre.OneHotEncoder(handle_unknown="ignore"), linear_model.Ridge()), words, y)
    records = make_pipeline(feature_extraction.DictVectorizer(sparse=False), linear_model.Ridge()).fit([dict(zip("fbcdea", row)) for row in x.tolist()], y)
    record = types.DictionaryType(types.StringTensorType([1]), types.FloatTensorType([1]))
    save("records", to_onnx(records, initial_types=[("x", record)]), {"a": 1.5, "f": -2.0, "unseen": 4.0})

    features = [("x", BoosterInput([None, 6]))]
    for kind, target in ("two", (y > 0.5).astype(int)), ("three", labels["three"]), ("numbers", y):
        boosters = (xgboost.XGBRegressor, lightgbm.LGBMRegressor) if kind == "numbers" else (xgboost.XGBClassifier, lightgbm.LGBMClassifier)
        save(f"xgboost_{kind}", onnxmltools.convert_xgboost(boosters[0](n_estimators=10).fit(holes, target), initial_types=features), holes)
        fitted = boosters[1](n_estimators=10, verbose=-1, min_data_per_group=5).fit(holes, target, categorical_feature=[5])
        save(f"lightgbm_{kind}", onnxmltools.convert_lightgbm(fitted, initial_types=features), holes)


def node(name, op, *inputs, version=3, **attributes):
    def port(name, x):
        if not isinstance(x, dict):
            return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None)
        kind = onnx.TensorProto.STRING if isinstance(next(iter(x.values())), str) else onnx.TensorProto.FLOAT
        return helper.make_value_info(name, helper.make_map_type_proto(onnx.TensorProto.INT64, helper.make_tensor_type_proto(kind, [])))

    ports = [port(f"x{i}", x) for i, x in enumerate(inputs)]
    outputs = ["label", "scores"] if op.endswith("Classifier") else ["y"]
    only = helper.make_node(op, [p.name for p in ports], outputs, domain="ai.onnx.ml", **attributes)
    graph = helper.make_graph([only], name, ports, [onnx.ValueInfoProto(name=o) for o in outputs])
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", version)]
    save(f"{op}_{name}", helper.make_model(graph, opset_imports=opsets, ir_version=10), *inputs)


def nodes():
    x = rng.integers(-2, 3, (40, 3)).astype(np.float32) / 2
    holes = np.where(rng.random(x.shape) < 0.2, np.nan, x)
    modes = ["BRANCH_" + m for m in "LEQ LT GTE GT EQ NEQ".split()]

    def floats(count, low=-1.0):
        return rng.uniform(low, 1, count).astype(np.float32).tolist()

    def stumps(prefix, mode, targets, weights):
        votes = list(itertools.product(range(2), [1, 2], targets))
        return dict(
            nodes_treeids=[0, 0, 0, 1, 1, 1], nodes_nodeids=[0, 1, 2] * 2, nodes_featureids=[0, 0, 0, 2, 0, 0], nodes_modes=[mode, "LEAF", "LEAF"] * 2,
            nodes_values=[0.0, 0, 0, 0.5, 0, 0], nodes_truenodeids=[1, 0, 0] * 2, nodes_falsenodeids=[2, 0, 0] * 2, nodes_missing_value_tracks_true=[1, 0, 0, 0, 0, 0],
            **{f"{prefix}_{field}": values for field, values in zip(["treeids", "nodeids", "ids", "weights"], [*zip(*votes), weights[: len(votes)]])},
        )

    for mode, aggregate in itertools.product(modes, ["SUM", "AVERAGE", "MIN", "MAX"]):
        node(f"{mode}_{aggregate}", "TreeEnsembleRegressor", holes, n_targets=3, aggregate_function=aggregate, base_values=floats(3), **stumps("target", mode, [0, 2], floats(8)))
    for transform in "NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO":
        for sign, bases, voted in itertools.product([-1, 0], [0, 1, 2], [0, 1]):
            base = {"base_values": [0.125] * bases} if bases else {}
            if (bases, voted) != (2, 1):
                node(f"{transform}_{sign}_{bases}_{voted}", "TreeEnsembleClassifier", x, classlabels_int64s=[4, 9], post_transform=transform,
                     **base, **stumps("class", modes[0], [voted], [0.3, sign + 0.1, 0.05, 0.45]))
        node(transform, "TreeEnsembleClassifier", x, classlabels_strings=list("abc"), post_transform=transform, **stumps("class", modes[0], [0, 2], floats(8)))
        for count in 1, 2, 3:
            node(f"{transform}_{count}", "TreeEnsembleRegressor", x, n_targets=count, post_transform=transform, **stumps("target", modes[0], range(count), floats(12)))
            linear = dict(coefficients=floats(3 * count), intercepts=floats(count), post_transform=transform)
            node(f"{transform}_{count}", "LinearRegressor", x, targets=count, **linear)
            node(f"{transform}_{count}", "LinearClassifier", x.astype(np.float64), classlabels_strings=list("abc"[: max(count, 2)]), **linear)
        for count in 2, 4:
            node(f"{transform}_{count}", "SVMClassifier", x, classlabels_ints=[5, 6, 7, 8][:count], vectors_per_class=[2] * count, support_vectors=floats(6 * count),
                 coefficients=floats(2 * count * (count - 1)), rho=floats(count * (count - 1) // 2), kernel_type="RBF", kernel_params=[0.5, 0, 3], post_transform=transform)
    node("PROBIT", "TreeEnsembleRegressor", x, n_targets=2, post_transform="PROBIT", **stumps("target", modes[0], [0, 1], [w / 2 for w in floats(8, 0.1)]))
    node("linear", "SVMRegressor", x, coefficients=floats(3), rho=[0.3], kernel_params=[0.0, 0, 0])
    node("linear", "SVMClassifier", x, coefficients=floats(9), rho=floats(3), classlabels_ints=[3, 4, 5], kernel_params=[0.0, 0, 0])
    for norm in "MAX", "L1", "L2":
        node(norm, "Normalizer", np.r_[x, np.zeros((1, 3), np.float32)], norm=norm)
    whole = (x * 2).astype(np.int64)
    node("integers", "Imputer", whole, imputed_value_int64s=[7], replaced_value_int64=-1)
    node("integers", "Scaler", whole, offset=[0.5], scale=[3.0])
    node("floats", "OneHotEncoder", x * 3, cats_int64s=[3, -1, 0])
    node("ragged", "FeatureVectorizer", x, x, inputdimensions=[2, 5])
    node("vector", "ArrayFeatureExtractor", np.array(list("abc"), object), np.array([2, 0]))
    node("floats", "LabelEncoder", holes, version=4, keys_floats=[np.nan, 0.5, 0], values_strings=list("abc"))
    for name, values in ("integers", whole), ("strings", np.array([["b", "z"], ["a", "b"]], object)):
        node(name, "CategoryMapper", values, cats_strings=list("ba"), cats_int64s=[2, -1], default_int64=9, default_string="?")
        node(name, "LabelEncoder", values, version=1, classes_strings=list("ba"), default_int64=9, default_string="?")
    for to, form in itertools.product(["TO_FLOAT", "TO_INT64", "TO_STRING"], ["DENSE", "SPARSE"]):
        node(f"{to}_{form}", "CastMap", {3: 1.5, 0: -2.0}, version=1, cast_to=to, map_form=form, max_map=5)
    node("integers", "DictVectorizer", {3: 1.5, 0: -2.0}, int64_vocabulary=[5, 3, 0])


exports()
nodes()
