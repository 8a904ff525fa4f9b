"""Each named encoder gives what its authors' own loading gives, and no name or file of weights is silently misread."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub.constants
import numpy as np
import pytest
import timm
import torch
from labs import tissue
from PIL import Image
from safetensors.torch import save_file
from timm.layers import SwiGLUPacked
from torchvision import transforms

from slideops.errors import SlideopsError
from slideops.features import listing
from slideops.features.encoders import device
from slideops.features.encoders.encoder import encoder_for, fetch_encoders
from slideops.features.encoders.named import named_encoders, scale_of, source_of
from slideops.features.encoders.preparation import Cells
from slideops.features.encoders.runner import Runner
from slideops.features.encoders.timm_loading import build, described
from slideops.features.settings import EncoderSettings, View
from slideops.services.cluster import working_nodes

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
HALVES = (0.5,) * 3, (0.5,) * 3
BIOPTIMUS = (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)
LUNIT = (0.70322989, 0.53606487, 0.66096631), (0.21716536, 0.26081574, 0.20723464)
SWIGLU = {"mlp_layer": SwiGLUPacked, "act_layer": torch.nn.SiLU, "init_values": 1e-5, "img_size": 224}
UNI2 = {"num_heads": 24, "embed_dim": 1536, "mlp_ratio": 2.66667 * 2, "no_embed_class": True, "reg_tokens": 8}
GIGAPATH = {"img_size": 224, "patch_size": 16, "embed_dim": 1536, "num_heads": 24, "mlp_ratio": 5.33334}
DYNAMIC = {"dynamic_img_size": True}
TOKENS = {"reg_tokens": 4, "global_pool": ""}


def as_it_is(output):
    return output


def class_token(tokens):
    return tokens[:, 0]


def with_patches_from(first):
    return lambda tokens: torch.cat([tokens[:, 0], tokens[:, first:].mean(1)], dim=-1)


# What each model's authors build, how they normalise pixels, and what they keep of the output.
AUTHORS = {
    "uni": ("vit_large_patch16_224", {"init_values": 1e-5} | DYNAMIC, IMAGENET, as_it_is),
    "uni2-h": ("vit_giant_patch14_224", SWIGLU | UNI2 | DYNAMIC, IMAGENET, as_it_is),
    "virchow2": ("vit_huge_patch14_224", SWIGLU | TOKENS | {"mlp_ratio": 5.3375}, IMAGENET, with_patches_from(5)),
    "h-optimus-0": ("vit_giant_patch14_reg4_dinov2", {"img_size": 224, "init_values": 1e-5}, BIOPTIMUS, as_it_is),
    "h0-mini": ("vit_base_patch14_reg4_dinov2", SWIGLU | TOKENS | {"mlp_ratio": 5.33334}, BIOPTIMUS, class_token),
    "prov-gigapath": ("vit_giant_patch14_dinov2", GIGAPATH, IMAGENET, as_it_is),
    "kaiko-vits16": ("vit_small_patch16_224", DYNAMIC, HALVES, as_it_is),
    "kaiko-vits8": ("vit_small_patch8_224", DYNAMIC, HALVES, as_it_is),
    "kaiko-vitb16": ("vit_base_patch16_224", DYNAMIC, HALVES, as_it_is),
    "kaiko-vitb8": ("vit_base_patch8_224", DYNAMIC, HALVES, as_it_is),
    "kaiko-vitl14": ("vit_large_patch14_reg4_dinov2", DYNAMIC, HALVES, as_it_is),
    "lunit-vits16": ("vit_small_patch16_224", {"embed_dim": 384, "num_heads": 6}, LUNIT, as_it_is),
    "lunit-vits8": ("vit_small_patch8_224", {"embed_dim": 384, "num_heads": 6}, LUNIT, as_it_is),
    "dinov2-small": ("vit_small_patch14_dinov2", DYNAMIC, IMAGENET, as_it_is),
}
GIANT = {"hidden_size": 1536, "num_attention_heads": 24, "use_swiglu_ffn": True, "image_size": 518, "patch_size": 14}
IN_TRANSFORMERS = {
    "midnight": ("dinov2", GIANT, HALVES, with_patches_from(1)),
    "phikon": ("vit", {}, IMAGENET, class_token),
    "phikon-v2": ("dinov2", {"hidden_size": 1024, "num_attention_heads": 16, "patch_size": 16}, IMAGENET, class_token),
}
TINY = {"depth": 1, "embed_dim": 48, "num_heads": 2}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """An offline machine's own copy of the hub. Given a repository, it returns the folder for its files."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    def folder_of(repository):
        root = tmp_path / "hub" / f"models--{repository.replace('/', '--')}"
        (root / "refs").mkdir(parents=True)
        (root / "refs/main").write_text("0" * 40)
        (folder := root / "snapshots" / ("0" * 40)).mkdir(parents=True)
        return folder

    return folder_of


def randomised(network):
    """A fresh network's layer scales are near 0, which would hide what its blocks do."""
    torch.manual_seed(0)
    for name, parameter in network.to_empty(device="cpu").named_parameters():
        centre = 1 if parameter.ndim == 1 and "bias" not in name else 0
        parameter.data.uniform_(centre - 0.05, centre + 0.05)
    return network.eval()


def timm_model(architecture, **options):
    with torch.device("meta"):
        return randomised(timm.create_model(architecture, **{"num_classes": 0} | options))


def fetched(encoder):
    return fetch_encoders([View(cell_um=112, encoder=encoder)], "fp32")[112]


def assert_same_features(encoder, network, statistics, keep=as_it_is, px=224):
    pixels = tissue(0, px, px)
    prepare = transforms.Compose([transforms.CenterCrop(224), transforms.ToTensor(), transforms.Normalize(*statistics)])
    with torch.no_grad():
        expected = keep(network(prepare(Image.fromarray(pixels))[None])).numpy()
    assert encoder.input_px == px
    with Runner({encoder}) as runner:
        runner.batch[encoder] = 1
        found = runner.submit(encoder, [Cells(torch.from_numpy(pixels)[None])]).result()
    np.testing.assert_allclose(found, expected, atol=0.02 if runner.on_gpu else 2e-4)


@pytest.mark.parametrize("name", AUTHORS)
def test_a_named_timm_encoder_equals_its_authors_loading(name, hub):
    architecture, options, statistics, keep = AUTHORS[name]
    theirs = timm_model(architecture, **options, depth=1)
    repository = named_encoders()[name].repository
    torch.save(theirs.state_dict(), hub(repository) / "pytorch_model.bin")
    px = 256 if name == "prov-gigapath" else 224
    assert_same_features(fetched({"name": name, "options": {"depth": 1}}), theirs, statistics, keep, px)
    assert scale_of(name) / px == 0.5

    whole = described(name, source_of(EncoderSettings(name=name)))
    parameters = sum(own.numel() for own in build(whole.architecture, whole.options, "meta").parameters())
    assert round(parameters / 1e6) == named_encoders()[name].million_parameters


@pytest.mark.parametrize("name", IN_TRANSFORMERS)
def test_a_named_transformers_encoder_equals_its_authors_loading(name, hub):
    transformers = pytest.importorskip("transformers")
    kind, options, statistics, keep = IN_TRANSFORMERS[name]
    with torch.device("meta"):
        theirs = transformers.AutoModel.from_config(
            transformers.AutoConfig.for_model(kind, **options, num_hidden_layers=1)
        )
    randomised(theirs).save_pretrained(folder := hub(named_encoders()[name].repository))
    for encoder in (name, {"name": name, "weights": folder / "model.safetensors"})[: 1 + (name == "phikon")]:
        assert_same_features(fetched(encoder), lambda images: theirs(images).last_hidden_state, statistics, keep)


def test_every_named_encoder_is_tested_and_listed_with_a_cost_that_follows_its_size():
    listed = {own.name: own for own in listing.list_encoders()}
    assert set(listed) == {*AUTHORS, *IN_TRANSFORMERS}
    assert listed["kaiko-vits16"].mm2_per_second > listed["uni"].mm2_per_second > listed["midnight"].mm2_per_second > 0
    assert any("uni2-h" in line and "681 M" in line and "gated" in line for line in listing.lines_of(listed.values()))


@pytest.mark.slow
def test_real_dinov2_is_the_same_through_timm_and_transformers_however_it_is_spelt():
    transformers = pytest.importorskip("transformers")
    theirs = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    assert_same_features(fetched("facebook/dinov2-small"), lambda images: theirs(images).pooler_output, IMAGENET)
    plain = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, dynamic_img_size=True).eval()
    for name in ("dinov2-small", "timm/vit_small_patch14_dinov2.lvd142m"):
        assert_same_features(fetched(name), plain, IMAGENET)


def test_a_repositorys_name_means_the_named_encoder():
    for spelling in ("UNI2-h", "MahmoodLab/UNI2-h", "hf-hub:MahmoodLab/UNI2-h", "hf_hub:mahmoodlab/uni2-h"):
        assert source_of(EncoderSettings(name=spelling)) == source_of(EncoderSettings(name="uni2-h"))


@pytest.mark.parametrize("beside_its_weights", [False, True])
def test_a_hub_model_keeps_its_size_statistics_and_silu_and_takes_options_as_its_page_writes_them(
    beside_its_weights, hub, tmp_path
):
    theirs = timm_model("vit_small_patch14_reg4_dinov2", **SWIGLU, **TINY)
    folder = tmp_path if beside_its_weights else hub("lab/own")
    stated = {"input_size": [3, 224, 224], "fixed_input_size": True, "mean": LUNIT[0], "std": LUNIT[1]}
    config = {"architecture": "vit_small_patch14_reg4_dinov2", "model_args": TINY, "pretrained_cfg": stated}
    (folder / "config.json").write_text(json.dumps(config))
    save_file(theirs.state_dict(), folder / "model.safetensors")
    encoder = {"name": "hf-hub:lab/own", "options": {"mlp_layer": "timm.layers.SwiGLUPacked", "init_values": "1e-5"}}
    weights = {"weights": folder / "model.safetensors"} if beside_its_weights else {}
    assert_same_features(fetched(encoder | weights), theirs, LUNIT)


@pytest.mark.parametrize(("architecture", "px"), [("vit_small_patch14_dinov2", 518), ("vit_tiny_patch16_384", 224)])
@pytest.mark.usefixtures("hub")
def test_a_classifier_that_timm_saved_gives_its_features_at_224_px(architecture, px, tmp_path):
    theirs = timm_model(architecture, **TINY, img_size=px, num_classes=3, dynamic_img_size=True)
    timm.models._hub.save_for_hf(theirs, tmp_path / "own", safe_serialization=True)
    statistics = theirs.pretrained_cfg["mean"], theirs.pretrained_cfg["std"]
    theirs.reset_classifier(0)
    assert_same_features(fetched(str(tmp_path / "own")), theirs, statistics)


@pytest.mark.usefixtures("hub")
def test_local_weights_must_fit_and_get_no_other_models_statistics(tmp_path):
    theirs = timm_model("vit_large_patch16_224", init_values=1e-5, **TINY)
    save_file(theirs.state_dict() | {"head.weight": torch.zeros(2, 48)}, tmp_path / "own.safetensors")
    encoder = {"name": "vit_large_patch16_224", "weights": tmp_path / "own.safetensors", "options": TINY}
    with pytest.raises(SlideopsError, match="Set the encoder's `mean` and `std`"):
        fetched(encoder)
    encoder |= {"mean": LUNIT[0], "std": LUNIT[1]}
    with pytest.raises(SlideopsError, match=r"do not fit .*ls1\.gamma"):
        fetched(encoder)
    assert_same_features(fetched(encoder | {"options": TINY | {"init_values": 1e-5}}), theirs, LUNIT)
    assert_same_features(
        fetched({"name": "hf-hub:MahmoodLab/UNI", "weights": encoder["weights"], "options": TINY}), theirs, IMAGENET
    )


@pytest.mark.parametrize(
    ("encoder", "said"),
    [
        ("uni3", "There is no encoder 'uni3'"),
        ({"name": "uni", "options": {"mlp_layer": "SwiGLUPackd"}}, "timm cannot build 'uni' with the options"),
        ("virchow2", r"(?s)access at https://huggingface.co/paige-ai/Virchow2.*hf download paige-ai/Virchow2\n"),
    ],
)
@pytest.mark.usefixtures("hub")
def test_an_error_names_its_own_cause(encoder, said):
    with pytest.raises(SlideopsError, match=said):
        fetched(encoder)


@pytest.mark.usefixtures("hub")
def test_any_gated_models_error_gives_its_page(monkeypatch):
    class Gate(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(401)
            self.send_header("X-Error-Code", "GatedRepo")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Gate) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", address)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        with pytest.raises(SlideopsError, match=r"Ask for access at https://huggingface\.co/lab/own,"):
            fetched("hf-hub:lab/own")
        server.shutdown()


@pytest.mark.usefixtures("hub")
def test_a_transformers_folder_runs_no_code_of_its_own_and_is_not_needed_afterwards(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.ViTConfig(hidden_size=48, num_attention_heads=2, num_hidden_layers=1, intermediate_size=48)
    theirs = randomised(transformers.ViTModel(config, add_pooling_layer=False))
    theirs.save_pretrained(folder := tmp_path / "own")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    stated = json.loads((folder / "config.json").read_text())
    stated |= {"auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}, "attn_implementation": "lab/kernel"}
    encoder = {"name": str(folder), "mean": LUNIT[0], "std": LUNIT[1]}
    (folder / "config.json").write_text(json.dumps(stated | {"model_type": "own"}))
    with pytest.raises(SlideopsError, match="needs code of its own"):
        fetched(encoder)
    (folder / "config.json").write_text(json.dumps(stated))
    with pytest.raises(SlideopsError, match="does not say how it normalises"):
        fetched(str(folder))
    kept = fetched(encoder).folder
    folder.rename(tmp_path / "gone")
    carried = encoder_for(View(cell_um=112, encoder=encoder), "fp32", kept)
    assert_same_features(carried, lambda images: theirs(images).last_hidden_state, LUNIT, class_token)
    assert not (tmp_path / "ran").exists()


def test_a_gpu_that_pytorch_cannot_run_on_is_not_chosen_or_recommended(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 100)  # the last of which no machine can run on
    monkeypatch.setattr(listing.shutil, "which", lambda name: name)
    monkeypatch.setattr(device, "gpu_fault", device.gpu_fault.__wrapped__)
    assert (device.best_device().type, listing.recommendation()) == ("cpu", "")
    monkeypatch.setattr(device, "gpu_fault", str)
    assert device.best_device().type == "cuda"
    assert "init --encoder h-optimus-0" in listing.recommendation()


def test_other_makers_gpus_count_for_nothing_in_a_cluster():
    apple, amd, nvidia = ({"CPU": 8, "GPU": 1, f"accelerator_type:{own}": 1} for own in ("M2", "AMD-Instinct", "M60"))
    assert working_nodes([apple, amd]) == [{"CPU": 8}] * 2
    assert working_nodes([apple, nvidia, {"CPU": 4}]) == [nvidia]
