"""The built-in tasks, registered as any other package's would be."""

from auxtasks import AuxTask, hookimpl
from auxtasks_plugins.bootstrapped import Bootstrapped
from auxtasks_plugins.categorical import Categorical
from auxtasks_plugins.contrastive import Contrastive
from auxtasks_plugins.ensemble import Ensemble
from auxtasks_plugins.hl_gauss import HLGauss
from auxtasks_plugins.infer import Infer
from auxtasks_plugins.inverse_dynamics import InverseDynamics
from auxtasks_plugins.laplacian import Laplacian
from auxtasks_plugins.multi_discount import MultiDiscount
from auxtasks_plugins.multi_policy import MultiPolicy
from auxtasks_plugins.past_policies import PastPolicies
from auxtasks_plugins.pixel_control import PixelControl
from auxtasks_plugins.proto_value import ProtoValue
from auxtasks_plugins.q import Q
from auxtasks_plugins.quantile import Quantile
from auxtasks_plugins.random_cumulants import RandomCumulants
from auxtasks_plugins.reconstruction import Reconstruction
from auxtasks_plugins.redo import ReDo
from auxtasks_plugins.rem import REM
from auxtasks_plugins.reward_prediction import RewardPrediction
from auxtasks_plugins.rnd import RND
from auxtasks_plugins.self_predictive import SelfPredictive
from auxtasks_plugins.virtual_goals import VirtualGoals

__all__ = [
    "REM",
    "RND",
    "Bootstrapped",
    "Categorical",
    "Contrastive",
    "Ensemble",
    "HLGauss",
    "Infer",
    "InverseDynamics",
    "Laplacian",
    "MultiDiscount",
    "MultiPolicy",
    "PastPolicies",
    "PixelControl",
    "ProtoValue",
    "Q",
    "Quantile",
    "RandomCumulants",
    "ReDo",
    "Reconstruction",
    "RewardPrediction",
    "SelfPredictive",
    "VirtualGoals",
]


@hookimpl
def auxtasks_tasks() -> dict[str, type[AuxTask]]:
    return {
        "q": Q,
        "ensemble": Ensemble,
        "rem": REM,
        "random_cumulants": RandomCumulants,
        "multi_policy": MultiPolicy,
        "multi_discount": MultiDiscount,
        "quantile": Quantile,
        "categorical": Categorical,
        "self_predictive": SelfPredictive,
        "proto_value": ProtoValue,
        "infer": Infer,
        "inverse_dynamics": InverseDynamics,
        "reward_prediction": RewardPrediction,
        "pixel_control": PixelControl,
        "past_policies": PastPolicies,
        "hl_gauss": HLGauss,
        "contrastive": Contrastive,
        "laplacian": Laplacian,
        "virtual_goals": VirtualGoals,
        "reconstruction": Reconstruction,
        "rnd": RND,
        "bootstrapped": Bootstrapped,
        "redo": ReDo,
    }
