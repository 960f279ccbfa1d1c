PYTHON ?= python3
VENV := .venv
BIN := $(CURDIR)/$(VENV)/bin
INSTALLED := $(VENV)/.installed
READY := $(VENV)/.ready
COPY := scratch/test-notebooks
QUICK_TESTS := annotation_files augmentation backbones chat data deep_photos hub masks metrics photos precision runs splits tables wrapping

.PHONY: demo test test-code test-notebooks test-browser test-lowest figure rehearsal gpu-check docs pictures lab lint in-sync edit notebook

demo: $(INSTALLED)
	$(BIN)/concept-xai demo --overwrite

# The models are too small to gain from a second thread, so the suites run two at a time with one each.
test: in-sync
	OMP_NUM_THREADS=1 $(MAKE) -j 2 -k test-code test-notebooks test-browser lint

test-code: $(READY)
	$(BIN)/pytest --ignore tests/browser

test-browser: $(READY)
	$(BIN)/pytest tests/browser

# The quick tests, with every dependency at the lowest version that pyproject.toml allows. It downloads several GB.
test-lowest:
	$(PYTHON) -m venv scratch/lowest
	$(PYTHON) -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' \
		| sed 's/>=/==/' >scratch/lowest.txt
	scratch/lowest/bin/pip install --no-compile --constraint scratch/lowest.txt --editable . hypothesis markdown-it-py pytest
	scratch/lowest/bin/pytest $(QUICK_TESTS:%=tests/test_%.py)

# In a copy, since another machine draws other pixels. It starts without figures/, and must draw every file of it.
# In a worker, because the main process would spend minutes closing its IPython shells at exit.
test-notebooks: $(READY)
	rm -rf $(COPY) && mkdir -p $(COPY)
	cp -R nbs results benchmarks tests settings.ini $(COPY)
	cd $(COPY) && $(BIN)/nbdev_test --n_workers 1
	@names() { find figures -type f ! -path 'figures/photos/*' ! -path 'figures/own/*' ! -name 'all.[alp]*' ! -name '.*' | sort; }; \
	names >$(COPY)/expected.txt; cd $(COPY) && names | diff expected.txt - || \
	{ echo "No notebook drew the files marked <, and figures/ lacks those marked >."; exit 1; }

# make figure ITEM="LCBM Table 1" SCALE=sample DATA=samples [SETS=dogs20] [CHECK=1] [SEEDS=0,1] [ROWS=LCBM]
figure: export CONCEPT_XAI_SCALE := $(or $(SCALE),$(CONCEPT_XAI_SCALE))
figure: export CONCEPT_XAI_DATA := $(or $(DATA),$(CONCEPT_XAI_DATA))
figure: export CONCEPT_XAI_SETS := $(or $(SETS),$(CONCEPT_XAI_SETS))
figure: export CONCEPT_XAI_SEEDS := $(or $(SEEDS),$(CONCEPT_XAI_SEEDS))
figure: export CONCEPT_XAI_ROWS := $(or $(ROWS),$(CONCEPT_XAI_ROWS))
figure: export CONCEPT_XAI_CHECK := $(or $(CHECK),$(CONCEPT_XAI_CHECK))
figure: $(READY)
	@$(BIN)/python -c 'from concept_xai.papers.command import figure_command; figure_command()' "$(ITEM)"

# The paper scale, with the papers' backbones, for one epoch on mock data sets.
rehearsal: $(READY)
	rm -rf scratch/mock
	PYTHONPATH=tests $(BIN)/python -c 'import pathlib, fixtures.mock_datasets as m; m.write_mock_datasets(pathlib.Path("scratch/mock"))'
	$(MAKE) figure ITEM="$(or $(ITEM),all)" SCALE=paper DATA=scratch/mock

# With REHEARSE=1 the CPU stands in for the GPU.
gpu-check: $(READY)
	$(BIN)/python benchmarks/gpu_check.py $(if $(REHEARSE),--rehearse)

docs: $(READY)
	@quarto pandoc --version >/dev/null 2>&1 || \
	{ echo "The site needs Quarto. Install it from quarto.org, or from conda-forge and activate that environment."; exit 1; }
	$(BIN)/python docs/build_site.py

pictures: $(READY)
	$(BIN)/python docs/pictures.py

# From the root of the project, so that links to the manual lead somewhere. The settings open those as rendered pages.
lab: $(READY)
	$(BIN)/jupyter lab --ServerApp.root_dir=. --LabApp.app_settings_dir=docs/lab nbs/index.ipynb

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npx --yes @biomejs/biome@2.6.12 lint --error-on-warnings

# Exporting and cleaning must change nothing: the notebooks and the package agree.
in-sync: $(READY)
	@sums() { cksum nbs/*.ipynb nbs/*/*.ipynb concept_xai/*.py concept_xai/*/*.py; }; before=$$(sums); \
	$(BIN)/nbdev_export && $(BIN)/nbdev_clean && test "$$before" = "$$(sums)" || \
	{ echo "The notebooks and the package disagreed. They were exported again: commit the result."; exit 1; }

# make edit NB=data/02_geometry, change scratch/data/02_geometry.py, then make notebook NB=data/02_geometry
edit: $(READY)
	mkdir -p $(dir scratch/$(NB))
	$(BIN)/jupytext --to py:percent --output scratch/$(NB).py nbs/$(NB).ipynb

notebook: $(READY)
	$(BIN)/jupytext --update --to ipynb --set-kernel python3 --update-metadata '{"jupytext": null}' \
		--output nbs/$(NB).ipynb scratch/$(NB).py
	$(BIN)/nbdev_export
	PATH="$(BIN):$$PATH" TQDM_DISABLE=1 jupyter execute --inplace nbs/$(NB).ipynb
	$(BIN)/python -c 'import nbformat as f, sys; n = f.read(p := sys.argv[1], 4); n.metadata.pop("widgets", 0); f.write(n, p)' \
		nbs/$(NB).ipynb
	$(BIN)/nbdev_clean

# The demo needs the package alone. With TORCH=cpu, torch comes without the CUDA libraries.
$(READY): EXTRAS := [notebooks,test]
$(INSTALLED) $(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(if $(filter cpu,$(TORCH)),$(BIN)/pip install torch torchvision --index-url https://download.pytorch.org/whl/cpu)
	$(BIN)/pip install --editable ".$(EXTRAS)"
	touch $(INSTALLED) $@
