//! Photos and drawings of digits.

pub mod layouts;
pub mod numbers;
pub mod pages;
pub mod preparation;

use std::sync::LazyLock;

use image::codecs::jpeg::JpegEncoder;
use image::imageops::{self, FilterType};
use image::{DynamicImage, GrayImage, ImageEncoder, Luma, Rgb, RgbImage, Rgba, RgbaImage};
use mnist_gpu::{Backend, Config, Model};
use mnist_gpu_kernels::reference::random::{symmetric, uniform};

use crate::support::{MNIST, Sandbox};

crate::tests! {
    Nothing: photos_are_read, thin_strokes_on_transparency_are_read, every_encoding_shows_the_same_digit, a_prepared_sample_is_left_alone,
        a_row_is_read_from_left_to_right, blanks_and_bad_files_are_reported_and_the_rest_are_read;
}

static MODEL: LazyLock<Model> = LazyLock::new(|| {
    let mut config = Config::default();
    config.backend = Backend::Cpu;
    mnist_gpu::train(&config).unwrap()
});

fn test_digit(sample: usize) -> (GrayImage, String) {
    let test = MNIST.test.as_ref().unwrap();
    (GrayImage::from_raw(28, 28, test.image(sample).into()).unwrap(), test.labels[sample].to_string())
}

/// The digit, enlarged, somewhere on a black canvas.
fn placed(sample: usize, [width, height]: [u32; 2]) -> GrayImage {
    let key = sample as u32;
    let side = (f64::from(height) * (0.3 + 0.4 * uniform(key, 0))) as u32;
    let corner = |room: u32, counter| (f64::from(room - side) * uniform(key, counter)) as i64;
    let mut canvas = GrayImage::new(width, height);
    imageops::replace(
        &mut canvas,
        &imageops::resize(&test_digit(sample).0, side, side, FilterType::CatmullRom),
        corner(width, 1),
        corner(height, 2),
    );
    canvas
}

/// Dark pen on tinted paper, under a slope of light and a vignette, with sensor noise.
fn photographed(ink: &GrayImage, key: u32) -> RgbImage {
    RgbImage::from_fn(ink.width(), ink.height(), |x, y| {
        let (u, v) =
            (f64::from(x) / f64::from(ink.width()) - 0.5, f64::from(y) / f64::from(ink.height()) - 0.5);
        let light = 0.75 + 0.3 * (u * symmetric(key, 3) + v * symmetric(key, 4)) - 0.3 * (u * u + v * v);
        let (dark, noise) = (f64::from(ink.get_pixel(x, y)[0]) / 255.0, 14.0 * symmetric(key ^ (y << 16), x));
        Rgb([(250.0, 40.0), (242.0, 45.0), (225.0, 90.0)]
            .map(|(paper, pen)| (light * (paper + dark * (pen - paper)) + noise) as u8))
    })
}

fn jpeg(picture: &RgbImage, exif: Option<Vec<u8>>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut encoder = JpegEncoder::new_with_quality(&mut bytes, 70);
    exif.into_iter().for_each(|exif| encoder.set_exif_metadata(exif).unwrap());
    picture.write_with_encoder(encoder).unwrap();
    bytes
}

/// Wears the strokes down to their middle lines, by Zhang and Suen's thinning.
fn hairlines(ink: &GrayImage) -> GrayImage {
    let mut on: std::collections::BTreeSet<(i64, i64)> = ink
        .enumerate_pixels()
        .filter(|pixel| pixel.2[0] > 100)
        .map(|(x, y, _)| (x.into(), y.into()))
        .collect();
    let mut idle = 0;
    for pass in [0, 4].into_iter().cycle() {
        let goes = |&&(x, y): &&(i64, i64)| {
            let around = [(0, -1), (1, -1), (1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1)]
                .map(|(dx, dy)| on.contains(&(x + dx, y + dy)));
            let at = |index: usize| around[(index + pass) % 8];
            let simple = (0..8).filter(|&index| !at(index) && at(index + 1)).count() == 1;
            simple
                && (3..=6).contains(&around.iter().filter(|&&set| set).count())
                && !(at(2) && at(4) && (at(0) || at(6)))
        };
        let worn: Vec<_> = on.iter().filter(goes).copied().collect();
        idle = if worn.is_empty() { idle + 1 } else { 0 };
        if idle == 2 {
            break;
        }
        for point in worn {
            on.remove(&point);
        }
    }
    let mut thin = GrayImage::new(ink.width(), ink.height());
    on.into_iter().for_each(|(x, y)| thin.put_pixel(x as u32, y as u32, Luma([255])));
    thin
}

fn on_transparency(ink: &GrayImage, grey: u8) -> RgbaImage {
    RgbaImage::from_fn(ink.width(), ink.height(), |x, y| Rgba([grey, grey, grey, ink.get_pixel(x, y)[0]]))
}

fn reading(path: &std::path::Path) -> String {
    MODEL.predict_file(path).map_or_else(
        |error| error.to_string(),
        |digits| digits.into_iter().map(|digit| digit.label).collect(),
    )
}

/// With `/` between the rows.
fn text_of(path: &std::path::Path) -> String {
    let joined =
        |rows: Vec<mnist_gpu::TextRow>| rows.into_iter().map(|row| row.text).collect::<Vec<_>>().join("/");
    MODEL.read_text(path).map_or_else(|error| error.to_string(), joined)
}

/// `MNIST_GPU_TEST_KEEP` names a folder to copy the files to, for looking at.
fn assert_most_of_500(extension: &str, percent: usize, write: impl Fn(usize, &std::path::Path)) {
    let sandbox = Sandbox::new();
    let folder = std::env::var_os("MNIST_GPU_TEST_KEEP").map_or(sandbox.path(""), Into::into);
    let misread = |sample: usize| {
        let path = folder.join(format!("{sample:03}.{extension}"));
        write(sample, &path);
        Some((sample, test_digit(sample).1, reading(&path))).filter(|(_, label, read)| label != read)
    };
    let wrong: Vec<_> = (0..500).filter_map(misread).collect();
    println!("{} of 500 {extension} files were read correctly", 500 - wrong.len());
    assert!(wrong.len() <= 5 * (100 - percent), "{wrong:?}");
}

fn photos_are_read() {
    assert_most_of_500("jpg", 97, |sample, path| {
        std::fs::write(path, jpeg(&photographed(&placed(sample, [320, 240]), sample as u32), None)).unwrap()
    });
}

fn thin_strokes_on_transparency_are_read() {
    assert_most_of_500("png", 96, |sample, path| {
        on_transparency(&hairlines(&placed(sample, [300, 260])), [0, 255][sample % 2]).save(path).unwrap()
    });
}

fn every_encoding_shows_the_same_digit() {
    let sandbox = Sandbox::new();
    for sample in 0..4 {
        let ink = placed(sample, [200, 150]);
        let coloured = |paper: [u8; 3], pen: [u8; 3]| {
            RgbImage::from_fn(200, 150, |x, y| Rgb(if ink.get_pixel(x, y)[0] > 110 { pen } else { paper }))
        };
        let mut sheet = RgbaImage::new(260, 200);
        imageops::replace(&mut sheet, &DynamicImage::from(coloured([255; 3], [0; 3])).into_rgba8(), 20, 20);
        let pictures: [(&str, DynamicImage); 9] = [
            ("light.png", ink.clone().into()),
            ("deep.png", DynamicImage::from(coloured([255; 3], [0; 3])).into_luma16().into()),
            ("black-ink.png", on_transparency(&ink, 0).into()),
            ("white-ink.webp", on_transparency(&ink, 255).into()),
            ("sheet.png", sheet.into()),
            ("yellow.bmp", coloured([255; 3], [255, 240, 0]).into()),
            ("red-on-green.png", coloured([0, 128, 0], [250, 0, 0]).into()),
            ("large.png", imageops::resize(&hairlines(&ink), 3000, 2250, FilterType::Nearest).into()),
            (
                "small.png",
                DynamicImage::from(RgbImage::from_fn(28, 28, |x, y| {
                    Rgb([255 - test_digit(sample).0.get_pixel(x, y)[0]; 3])
                })),
            ),
        ];
        for (name, picture) in pictures {
            picture.save(sandbox.path(name)).unwrap();
            assert_eq!(reading(&sandbox.path(name)), test_digit(sample).1, "{name}");
        }
        let mut palette = Vec::new();
        let mut encoder = png::Encoder::new(&mut palette, 200, 150);
        encoder.set_color(png::ColorType::Indexed);
        encoder.set_palette(vec![200, 220, 255, 90, 0, 0]);
        encoder
            .write_header()
            .unwrap()
            .write_image_data(&ink.iter().map(|&grey| grey / 128).collect::<Vec<_>>())
            .unwrap();
        assert_eq!(reading(&sandbox.write("palette.dat", palette)), test_digit(sample).1);
        // Orientation 6: the stored picture is to be turned a quarter clockwise.
        let exif = b"MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0".to_vec();
        assert_eq!(
            reading(
                &sandbox.write("phone.jpg", jpeg(&imageops::rotate270(&photographed(&ink, 1)), Some(exif)))
            ),
            test_digit(sample).1
        );
    }
}

fn a_prepared_sample_is_left_alone() {
    let sandbox = Sandbox::new();
    for (image, _) in (0..20).map(test_digit) {
        image.save(sandbox.path("digit.png")).unwrap();
        assert_eq!(MODEL.predict_file(sandbox.path("digit.png")).unwrap(), MODEL.predict(&image).unwrap());
    }
}

fn a_row_is_read_from_left_to_right() {
    let (sandbox, mut canvas) = (Sandbox::new(), GrayImage::new(700, 220));
    for sample in 0..6 {
        imageops::replace(
            &mut canvas,
            &imageops::resize(&test_digit(sample).0, 110, 110, FilterType::CatmullRom),
            20 + 105 * sample as i64,
            40 + sample as i64 % 2 * 20,
        );
    }
    sandbox.write("row.jpg", jpeg(&photographed(&canvas, 2), None));
    MODEL.save(sandbox.path("model.safetensors")).unwrap();
    assert!(
        sandbox
            .succeeds("predict model.safetensors row.jpg --preview seen.png")
            .stdout
            .contains("row.jpg reads 721041")
    );
    assert!(image::open(sandbox.path("seen.png")).is_ok());
    sandbox.succeeds("predict model.safetensors row.jpg --preview seen.png");
    sandbox.fails("predict model.safetensors seen.png --preview row.jpg", 2, &["row.jpg exists"]);
}

fn blanks_and_bad_files_are_reported_and_the_rest_are_read() {
    let sandbox = Sandbox::new();
    MODEL.save(sandbox.path("model.safetensors")).unwrap();
    let good = jpeg(&photographed(&placed(0, [200, 150]), 0), None);
    sandbox.write("in/cut.jpg", &good[..100]);
    sandbox.write("in/seven.jpg", good);
    sandbox.write("in/paper.jpg", jpeg(&photographed(&GrayImage::new(320, 240), 5), None));
    GrayImage::new(28, 28).save(sandbox.path("in/black.png")).unwrap();
    RgbaImage::new(50, 50).save(sandbox.path("in/clear.png")).unwrap();
    let phrases = [
        "cut.jpg",
        "absent.png",
        "no digit found in in/paper.jpg",
        "no digit found in in/black.png",
        "no digit found in in/clear.png",
        "5 of 6",
    ];
    let rows = sandbox.fails("predict model.safetensors in absent.png --json", 1, &phrases).json();
    assert!(
        rows[0]["source"] == "in/seven.jpg"
            && rows[0]["label"] == "7"
            && rows[0]["probabilities"][7].as_f64() > Some(0.5)
            && rows[1].is_null(),
        "{rows}"
    );
}
